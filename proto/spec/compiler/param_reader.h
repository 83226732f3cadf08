// Checks the parameters that a client sent against their kind's declaration.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cairn/v1/graph.pb.h"
#include "proto/spec/schema.h"

namespace cairn::spec {

// Turns a reference that stands for `param` into its JSON form (params.h).
using ReferenceReader =
    absl::FunctionRef<absl::StatusOr<Json>(const Param& param, const v1::Value& reference)>;

// Returns the parameters with defaults filled in. On an error, `line` is moved to the line at fault
// if that is known.
absl::StatusOr<Json> ReadParams(const Kind& kind, const v1::ValueMap& given,
                                ReferenceReader read_reference, uint32_t& line);

}  // namespace cairn::spec

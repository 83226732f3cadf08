// Looks up the job kinds that cairn knows. The other files of this folder declare them
// (families.h).
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/spec/schema.h"

namespace cairn::spec {

const std::vector<Kind>& AllKinds();

// For an unknown kind, the error suggests the nearest name.
absl::StatusOr<const Kind*> FindKind(std::string_view name);

// Every output of a job of this kind with these (checked) parameters.
std::vector<Output> OutputsOf(const Kind& kind, const Json& params);

}  // namespace cairn::spec

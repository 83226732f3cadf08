// RETURNN's kinds also take their resources under the names that i6_core has for them, such as
// time_rqmt.
#pragma once

#include "absl/status/status.h"
#include "cairn/v1/graph.pb.h"
#include "proto/spec/schema.h"

namespace cairn::spec {

// Moves time_rqmt and its like, where `params` has them, into `needs` and `ranks`, so that either
// spelling gives the same job.
absl::Status MoveRequirements(Json& params, v1::Needs& needs, uint32_t& ranks);

}  // namespace cairn::spec

// What this machine can offer.
#pragma once

#include "absl/status/statusor.h"
#include "cairn/v1/state.pb.h"
#include "worker/agent/agent.h"

namespace cairn::worker {

// Whatever `options` leaves open is discovered.
absl::StatusOr<v1::Resources> FindResources(const Options& options);

}  // namespace cairn::worker

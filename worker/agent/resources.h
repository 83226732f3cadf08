// What this machine can offer.
#pragma once

#include "absl/status/statusor.h"
#include "cairn/v1/state.pb.h"
#include "worker/agent/agent.h"

namespace cairn::worker {

// Whatever `options` leaves open is discovered.
absl::StatusOr<v1::Resources> FindResources(const Options& options);

// How many of `wanted` jobs this process has the open files to run at once. It first raises its
// limit as far as they need, if it may.
absl::StatusOr<size_t> SecureFilesForJobs(size_t wanted);

}  // namespace cairn::worker

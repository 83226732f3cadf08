// What this machine can offer.
#pragma once

#include "absl/status/statusor.h"
#include "cairn/v1/state.pb.h"
#include "worker/agent/common/options.h"

namespace cairn::worker {

// The cpus, memory and GPUs that `options` gives, and for the rest what the machine has.
absl::StatusOr<v1::Resources> FindResources(const Options& options);

// Raises this process's limit on open files as far as `wanted` jobs need, if it may. Returns how
// many jobs can then run at once.
absl::StatusOr<size_t> SecureFilesForJobs(size_t wanted);

}  // namespace cairn::worker

// Writes out one job of a sweep, with its references resolved.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "cairn/v1/graph.pb.h"
#include "client/experiment/outline.h"

namespace cairn::experiment {

// Fills `spec` for one row of `job.points`, and returns its size as limits.h counts it.
absl::StatusOr<uint64_t> ExpandJob(const Outline& outline, const Job& job, size_t row,
                                   v1::JobSpec& spec);

}  // namespace cairn::experiment

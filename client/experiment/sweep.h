// Works out which jobs each entry of `jobs` stands for.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "client/experiment/outline.h"

namespace cairn::experiment {

// Sets every job's points and gatherings, from its own axes and those that it inherits through
// references. Returns how many jobs that makes. A cycle is an error that names all of it.
absl::StatusOr<uint64_t> ResolveSweeps(Outline& outline);

}  // namespace cairn::experiment

// What Slurm has granted the job that this process is part of.
#pragma once

#include <cstdint>

#include "worker/agent/common/options.h"

namespace cairn::worker {

// Fills in what `options` leaves open from Slurm's variables. Outside a Slurm job it does nothing.
void KeepWithinAllocation(Options& options);

// The memory that the job has on this node, by Slurm's variables. It is 0 if they do not say.
int64_t GrantedMebibytes();

}  // namespace cairn::worker

// What Slurm has granted the job that this process is part of.
#pragma once

#include "worker/agent/agent.h"

namespace cairn::worker {

// Fills in what `options` leaves open from Slurm's variables. Outside a Slurm job it does nothing.
void KeepWithinAllocation(Options& options);

}  // namespace cairn::worker

// Tells the worker that its job has started a step of Slurm's. worker/agent/cluster/preemption.h
// says why a worker needs to know.
#pragma once

namespace cairn::hooks {

// Does nothing unless this process is an `srun`.
void MarkStep();

}  // namespace cairn::hooks

// Holds a job's `srun` back until the worker has a sentinel in place for it.
// worker/agent/cluster/sentinel.h says what that is, and why it is needed.
#pragma once

namespace cairn::hooks {

// Does nothing unless this process is an `srun`.
void AwaitSentinel();

}  // namespace cairn::hooks

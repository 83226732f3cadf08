// Slurm gives notice of a preemption by sending SIGTERM to an allocation's steps, and not to its
// batch script. A worker that the script started without `srun` therefore hears nothing, while a
// step that one of its jobs started may save its state and exit with 0. Such a worker has to ask.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace cairn::worker {

// Whether this process is part of a Slurm job, but of none of its ordinary steps.
bool MayMissPreemption();

// Asks `squeue` whether this process's Slurm job has been given notice. kUnavailable means that
// asking again later may help.
absl::StatusOr<bool> AskWhetherPreempted();

// Reads the answer from lines that each have a job's number, its start and the time of its notice.
// Unset if `job` is not among them.
std::optional<bool> ReadWhetherPreempted(std::string_view lines, std::string_view job);

}  // namespace cairn::worker

// Running a program as the job's child, with no shell between.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "worker/toolkit/job/job.h"

namespace cairn::job {

inline constexpr int kCannotStart = 127;

// Runs the command to its end, and returns its status as waitpid gives it; the exit status is
// kCannotStart if the program did not start. `poll` is called a few times a second, and once after
// the end. The child shares this process's log, and does not outlive it.
absl::StatusOr<int> RunChild(const Job& job, const std::vector<std::string>& command,
                             const std::function<absl::Status()>& poll = absl::OkStatus);

}  // namespace cairn::job

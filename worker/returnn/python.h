// Running the job's Python as a child process, with no shell between.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "worker/job/job.h"

namespace cairn::returnn {

// Calls `poll` a few times a second and once after the command has ended. The command shares this
// process's log, and does not outlive it.
absl::Status RunCommand(const job::Job& job, const std::vector<std::string>& command,
                        const std::function<absl::Status()>& poll = absl::OkStatus);

// returnn_python_exe with `arguments`.
std::vector<std::string> UnderReturnnPython(const job::Job& job,
                                            std::vector<std::string> arguments);

inline absl::Status RunPython(const job::Job& job, const std::vector<std::string>& arguments) {
  return RunCommand(job, UnderReturnnPython(job, arguments));
}

int64_t NumberInEnvironment(const char* name, int64_t fallback);

// The path of `name` in returnn_root, which must exist.
absl::StatusOr<std::string> ReturnnScript(const job::Job& job, const char* name);

}  // namespace cairn::returnn

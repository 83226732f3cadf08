// Running the job's Python as a child process, with no shell between.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "worker/job/job.h"

namespace cairn::returnn {

// Runs returnn_python_exe with `arguments`, calling `poll` a few times a second and once after it
// has ended. It shares this process's log, and does not outlive it.
absl::Status RunPython(const job::Job& job, const std::vector<std::string>& arguments,
                       const std::function<absl::Status()>& poll = absl::OkStatus);

// The path of `name` in returnn_root, which must exist.
absl::StatusOr<std::string> ReturnnScript(const job::Job& job, const char* name);

}  // namespace cairn::returnn

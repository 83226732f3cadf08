// Running the job's Python as a child process, with no shell between.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "worker/toolkit/job/job.h"

namespace cairn::returnn {

// Calls `poll` a few times a second and once after the command has ended. The command shares this
// process's log, and does not outlive it.
absl::Status RunCommand(const job::Job& job, const std::vector<std::string>& command,
                        const std::function<absl::Status()>& poll = absl::OkStatus);

int64_t NumberInEnvironment(const char* name, int64_t fallback);

// The RETURNN that a job's parameters name.
class Installation {
 public:
  template <typename Kind>
  explicit Installation(const Kind& params)
      : python_(params.returnn_python_exe.value_or("python3")), root_(params.returnn_root) {}

  // The command that runs the script `name` of returnn_root, to which arguments can be added.
  absl::StatusOr<std::vector<std::string>> Script(const char* name) const;
  // The command that runs RETURNN itself on the job's config.
  absl::StatusOr<std::vector<std::string>> OnConfig() const;

 private:
  std::string python_;
  std::optional<std::string> root_;
};

}  // namespace cairn::returnn

#include "worker/returnn/python.h"

#include <sys/wait.h>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "worker/job/child.h"

namespace cairn::returnn {

absl::Status RunPython(const job::Job& job, const std::vector<std::string>& arguments,
                       const std::function<absl::Status()>& poll) {
  const job::Json& python = job.params().at("returnn_python_exe");
  std::vector<std::string> command = {python.is_null() ? "python3" : python.get<std::string>()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  absl::PrintF("running %s\n", absl::StrJoin(command, " "));
  CAIRN_ASSIGN_OR_RETURN(const int ending, job::RunChild(job, command, poll));
  if (WIFSIGNALED(ending)) {
    return absl::AbortedError(absl::StrCat("RETURNN was killed by signal ", WTERMSIG(ending)));
  }
  if (WEXITSTATUS(ending) == job::kCannotStart) {
    return Invalid("cannot start ", command[0],
                   "; set returnn_python_exe to a Python that can run RETURNN");
  }
  if (WEXITSTATUS(ending) == 0) return absl::OkStatus();
  return absl::UnknownError(absl::StrCat("RETURNN failed with exit status ", WEXITSTATUS(ending),
                                         "; the log has its message"));
}

absl::StatusOr<std::string> ReturnnScript(const job::Job& job, const char* name) {
  const fs::path root = job.params().at("returnn_root").get<std::string>();
  if (std::error_code ignored; fs::exists(root / name, ignored)) return (root / name).native();
  return Invalid("returnn_root: ", root.native(), " has no ", name,
                 "; give a checkout of RETURNN, or its unpacked source distribution");
}

}  // namespace cairn::returnn

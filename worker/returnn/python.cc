#include "worker/returnn/python.h"

#include <sys/wait.h>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/environment.h"
#include "base/status.h"
#include "base/text.h"
#include "worker/job/child.h"

namespace cairn::returnn {

int64_t NumberInEnvironment(const char* name, int64_t fallback) {
  return ParseInteger(EnvironmentVariable(name)).value_or(fallback);
}

std::vector<std::string> UnderReturnnPython(const job::Job& job,
                                            std::vector<std::string> arguments) {
  const job::Json& python = job.params().at("returnn_python_exe");
  arguments.insert(arguments.begin(), python.is_null() ? "python3" : python.get<std::string>());
  return arguments;
}

absl::Status RunCommand(const job::Job& job, const std::vector<std::string>& command,
                        const std::function<absl::Status()>& poll) {
  absl::PrintF("running %s\n", absl::StrJoin(command, " "));
  CAIRN_ASSIGN_OR_RETURN(const int ending, job::RunChild(job, command, poll));
  if (WIFSIGNALED(ending)) {
    return absl::AbortedError(absl::StrCat("RETURNN was killed by signal ", WTERMSIG(ending)));
  }
  if (WEXITSTATUS(ending) == job::kCannotStart) {
    return Invalid("cannot start ", command[0],
                   command[0] == "mpirun" || command[0] == "/bin/sh"
                       ? "; Open MPI must be on the PATH of every worker"
                       : "; set returnn_python_exe to a Python that can run RETURNN");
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

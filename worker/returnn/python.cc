#include "worker/returnn/python.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace cairn::returnn {
namespace {

constexpr int kCannotStart = 127;

[[noreturn]] void BecomeChild(const job::Job& job, std::vector<std::string> command, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kCannotStart);
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}) {
    setenv(name, absl::StrCat(job.cpus()).c_str(), /*replace=*/1);
  }
  setenv("PYTHONUNBUFFERED", "1", /*replace=*/1);
  // returnn_root counts by its content, which byte code written into it would change.
  setenv("PYTHONDONTWRITEBYTECODE", "1", /*replace=*/1);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  absl::FPrintF(stderr, "cannot start %s: %s\n", command[0], std::strerror(errno));
  _exit(kCannotStart);
}

}  // namespace

absl::Status RunPython(const job::Job& job, const std::vector<std::string>& arguments,
                       const std::function<absl::Status()>& poll) {
  const job::Json& python = job.params().at("returnn_python_exe");
  std::vector<std::string> command = {python.is_null() ? "python3" : python.get<std::string>()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  absl::PrintF("running %s\n", absl::StrJoin(command, " "));
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return FileError(errno, "start", command[0]);
  if (child == 0) BecomeChild(job, command, parent);

  int ending = 0;
  for (bool ended = false; !ended;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    ended = waitpid(child, &ending, WNOHANG) == child;
    CAIRN_RETURN_IF_ERROR(poll());
  }
  if (WIFSIGNALED(ending)) {
    return absl::AbortedError(absl::StrCat("RETURNN was killed by signal ", WTERMSIG(ending)));
  }
  if (WEXITSTATUS(ending) == kCannotStart) {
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

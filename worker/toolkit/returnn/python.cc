#include "worker/toolkit/returnn/python.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/environment.h"
#include "base/status.h"
#include "base/text.h"
#include "worker/toolkit/job/child.h"
#include "worker/toolkit/returnn/config.h"

namespace cairn::returnn {
namespace {

std::atomic<bool> was_interrupted = false;

// With stop_for_resubmission_when_low_time_left, RETURNN sends SIGINT to its whole process group
// after an epoch. That epoch has yet to be handed over, so this process ends only afterwards.
void DeferInterrupt() {
  struct sigaction action{};
  action.sa_handler = [](int) { was_interrupted = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

// Ending by that signal is how a job asks its worker for another allocation.
void EndAsInterrupted() {
  // The first rank to end takes the others with it, and only rank 0 hands anything over.
  constexpr unsigned kPatienceSeconds = 120;
  std::signal(SIGINT, SIG_DFL);
  if (NumberInEnvironment("RANK", 0) > 0 && NumberInEnvironment("SLURM_JOB_ID", 0) > 0) {
    sleep(kPatienceSeconds);
  }
  std::puts("RETURNN was interrupted; it does that when Slurm leaves no time for another epoch");
  std::fflush(nullptr);
  std::raise(SIGINT);
}

}  // namespace

int64_t NumberInEnvironment(const char* name, int64_t fallback) {
  return ParseInteger(EnvironmentVariable(name)).value_or(fallback);
}

absl::Status RunCommand(const job::Job& job, const std::vector<std::string>& command,
                        const std::function<absl::Status()>& poll) {
  absl::PrintF("running %s\n", absl::StrJoin(command, " "));
  DeferInterrupt();
  CAIRN_ASSIGN_OR_RETURN(const int ending, job::RunChild(job, command, poll));
  if (was_interrupted) EndAsInterrupted();
  std::signal(SIGINT, SIG_DFL);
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

absl::StatusOr<std::vector<std::string>> Installation::Script(const char* name) const {
  const fs::path script = fs::path(root_.value()) / name;
  if (std::error_code ignored; fs::exists(script, ignored)) {
    return std::vector<std::string>{python_, script};
  }
  return Invalid("returnn_root: ", *root_, " has no ", name,
                 "; give a checkout of RETURNN, or its unpacked source distribution");
}

absl::StatusOr<std::vector<std::string>> Installation::OnConfig() const {
  std::vector<std::string> command = {python_, "-m", "returnn"};
  if (root_) {
    CAIRN_ASSIGN_OR_RETURN(command, Script("rnn.py"));
  }
  command.emplace_back(kConfigName);
  return command;
}

}  // namespace cairn::returnn

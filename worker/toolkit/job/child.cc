#include "worker/toolkit/job/child.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/files/process.h"

namespace cairn::job {
namespace {

[[noreturn]] void BecomeChild(const Job& job, const std::vector<std::string>& command,
                              pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kCannotStart);
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}) {
    setenv(name, absl::StrCat(job.cpus()).c_str(), /*replace=*/1);
  }
  // RETURNN with TensorFlow, and its older versions with PyTorch, fail on a UUID here.
  if (const char* numbers = std::getenv("CAIRN_GPU_NUMBERS");
      numbers != nullptr && job.gpus() > 0) {
    setenv("CUDA_VISIBLE_DEVICES", numbers, /*replace=*/1);
  }
  setenv("PYTHONUNBUFFERED", "1", /*replace=*/1);
  // Inputs and code count by their content, which byte code written into it would change.
  setenv("PYTHONDONTWRITEBYTECODE", "1", /*replace=*/1);
  execvp(command[0].c_str(), WordPointers(command).data());
  absl::FPrintF(stderr, "cannot start %s: %s\n", command[0], std::strerror(errno));
  _exit(kCannotStart);
}

}  // namespace

absl::StatusOr<int> RunChild(const Job& job, const std::vector<std::string>& command,
                             const std::function<absl::Status()>& poll) {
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
  return ending;
}

}  // namespace cairn::job

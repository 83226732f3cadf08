#include "worker/agent/hooks/steps.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "worker/agent/hooks/protocol.h"
#include "worker/agent/hooks/system.h"

namespace cairn::hooks {
namespace {

// A batch script that the job submits inherits the job's variables, but no worker looks after it.
bool IsInAnotherAllocation(std::string_view mark) {
  const char* allocation = std::getenv("SLURM_JOB_ID");
  if (allocation == nullptr) return false;
  Path ending;
  ((ending += ".") += allocation) += kStepMarkEnding;
  return !mark.ends_with(ending.view());
}

}  // namespace

void AwaitSentinel() {
  // A site that wraps srun in a script gives the program a name such as srun.real.
  if (!std::string_view(program_invocation_short_name).starts_with("srun")) return;
  const char* path = std::getenv(kStepMarkVariable);
  if (path == nullptr || IsInAnotherAllocation(path)) return;
  const KeepErrno keep;
  const int mark = OpenAt(AT_FDCWD, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (mark < 0) {
    std::perror("cairn: srun cannot create the file $CAIRN_STEP_MARK, so it starts no step");
    _exit(1);
  }
  Close(mark);
  for (struct stat status{}; Stat(AT_FDCWD, path, status) && status.st_size == 0;)
    poll(nullptr, 0, 5);
}

}  // namespace cairn::hooks

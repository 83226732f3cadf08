#include "worker/agent/hooks/pipes.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "worker/agent/hooks/protocol.h"
#include "worker/agent/hooks/system.h"

#pragma weak on_exit

namespace cairn::hooks {
namespace {

constexpr int kBrokenPipeStatus = 128 + SIGPIPE;
constexpr size_t kWriterSlots = 1 << 16;

// The forks that write into a pipe, in memory that all of them share. Null in other programs.
pid_t* writers = nullptr;

pid_t& SlotOf(pid_t process) { return writers[process % kWriterSlots]; }

}  // namespace

void StartPipes(char** argv) {
  if (argv == nullptr || argv[0] == nullptr || LastName(argv[0]) != "bash") return;
  while (argv[1] != nullptr) ++argv;
  if (LastName(*argv) != kShellPreludeName) return;
  void* const memory = mmap(nullptr, kWriterSlots * sizeof(pid_t), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) writers = static_cast<pid_t*>(memory);
}

void NoteStandardOutput(int descriptor) {
  if (writers == nullptr) return;
  const KeepErrno keep;
  if (struct stat status{}; Stat(descriptor, "", status)) {
    SlotOf(getpid()) = S_ISFIFO(status.st_mode) ? getpid() : 0;
  }
}

// A tee that is ended early leaves its file short.
void NoteStageProgram(const char* path) {
  if (writers != nullptr && LastName(path) == "tee") SlotOf(getpid()) = 0;
}

void ForgiveBrokenPipe(pid_t child, int& status) {
  if (writers == nullptr || SlotOf(child) != child) return;
  if (WIFSIGNALED(status) || WIFEXITED(status)) SlotOf(child) = 0;
  if ((WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE) ||
      (WIFEXITED(status) && WEXITSTATUS(status) == kBrokenPipeStatus)) {
    status = 0;
  }
}

void NoteBrokenOutput() {
  static std::atomic<bool> is_noted = false;
  if (on_exit == nullptr || is_noted.exchange(true)) return;
  const KeepErrno keep;
  const auto replace_status = [](int status, void*) {
    if (status != 0) _exit(kBrokenPipeStatus);
  };
  on_exit(replace_status, nullptr);
}

}  // namespace cairn::hooks

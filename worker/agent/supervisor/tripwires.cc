// When one end of a pipe is closed, the kernel signals the owner of the other. The owner may be a
// process group, and the signal may be SIGKILL. Both ends are set up so, since a dying process
// closes its files in no promised order.
#include "worker/agent/supervisor/tripwires.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace cairn::supervisor {
namespace {

void Disarm(const std::array<int, 2>& ends) {
  for (const int end : ends) fcntl(end, F_SETOWN, 0);
  for (const int end : ends) close(end);
}

}  // namespace

Tripwires::~Tripwires() {
  for (const auto& [group, ends] : pipes_) Disarm(ends);
}

void Tripwires::Cover(const std::vector<pid_t>& processes) {
  std::erase_if(pipes_, [](const auto& entry) {
    const bool has_ended = kill(-entry.first, 0) != 0 && errno == ESRCH;
    if (has_ended) Disarm(entry.second);
    return has_ended;
  });
  // Half of the descriptors stay free, as finding a job's processes needs some too.
  static const long most_pipes = sysconf(_SC_OPEN_MAX) / 4;
  for (const pid_t process : processes) {
    const pid_t group = getpgid(process);
    if (group <= 0 || pipes_.contains(group)) continue;
    std::array<int, 2> ends{};
    if (std::ssize(pipes_) >= most_pipes || pipe2(ends.data(), O_CLOEXEC) != 0) return;
    for (const int end : ends) {
      fcntl(end, F_SETOWN, -group);
      fcntl(end, F_SETSIG, SIGKILL);
      fcntl(end, F_SETFL, O_ASYNC);
    }
    pipes_.emplace(group, ends);
  }
}

}  // namespace cairn::supervisor

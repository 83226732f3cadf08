#include "worker/agent/supervisor/ration.h"

#include <ctime>

namespace cairn::supervisor {
namespace {

std::chrono::nanoseconds OwnCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

void Ration::Begin() { cpu_at_begin_ = OwnCpuTime(); }

void Ration::End() {
  constexpr int kRestPerWork = 50;
  next_ = std::chrono::steady_clock::now() + kRestPerWork * (OwnCpuTime() - cpu_at_begin_);
}

}  // namespace cairn::supervisor

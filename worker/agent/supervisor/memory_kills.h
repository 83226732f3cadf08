// The kernel's killing of processes for want of memory, in a control group such as Slurm's or on
// the whole machine. Its victim gets a plain SIGKILL, and all that it leaves is a count.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

namespace cairn::supervisor {

// For one job. It makes no system call before the first Look.
class MemoryKills {
 public:
  // Call it every so often. `largest` is the job's process with the most memory, or 0.
  void Look(pid_t largest);

  // Makes the kernel kill these processes, when memory runs out, before the worker and its
  // supervisors. Their children inherit
  // that.
  void PutFirst(const std::vector<pid_t>& processes);

  // Whether the failure of one of the job's ranks is due to such a kill.
  bool Explains(pid_t rank, int wait_status);

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<int64_t> count_;
  pid_t largest_ = 0;
  std::optional<Clock::time_point> risen_at_;
  pid_t victim_ = 0;  // The job's largest process, if that died just as the count rose.
  Clock::time_point victim_died_at_;
  int rounds_put_first_ = 0;
};

}  // namespace cairn::supervisor

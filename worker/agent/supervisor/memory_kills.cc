#include "worker/agent/supervisor/memory_kills.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <string>
#include <utility>

#include "worker/agent/supervisor/kernel_files.h"
#include "worker/agent/supervisor/memory_group.h"

namespace cairn::supervisor {
namespace {

using namespace std::chrono_literals;

// Finds the kernel's count of such kills that covers the fewest processes besides ours.
std::string FindKillCounter() {
  for (const std::string& group : OwnMemoryGroups()) {
    for (const char* name : {"/memory.events", "/memory.oom_control"}) {
      if (ReadKernelFile(group + name).find("\noom_kill ") != std::string::npos)
        return group + name;
    }
  }
  return "/proc/vmstat";
}

int64_t CountKills() {
  static const std::string& file = *new std::string(FindKillCounter());
  return NumberAfter(ReadKernelFile(file), "oom_kill ");
}

// A large process takes a while to die, with its SIGKILL pending until then.
bool IsGoneOrKilled(pid_t process) {
  const std::string status = ReadKernelFile("/proc/" + std::to_string(process) + "/status");
  const size_t pending = status.find("\nShdPnd:");
  if (pending == std::string::npos) return true;
  return (std::strtoull(status.c_str() + pending + 8, nullptr, 16) >> (SIGKILL - 1) & 1) != 0;
}

// The kernel adds this many thousandths of all memory to a process's size. A gibibyte puts a job
// ahead of any worker, and not ahead of whoever else is exhausting a large machine.
std::string JobsKillScore() {
  const int64_t own = NumberAfter(ReadKernelFile("/proc/self/oom_score_adj"), "");
  const int64_t bias = (int64_t{1000} << 30) / MemoryLimitBytes() + 1;
  return std::to_string(std::min<int64_t>(own + bias, 1000));
}

}  // namespace

void MemoryKills::Look(pid_t largest) {
  const int64_t count = CountKills();
  if (count > count_.value_or(count)) {
    risen_at_ = Clock::now();
    // The kill may have come before or after `largest` was found.
    for (const pid_t process : {largest, largest_}) {
      if (process == 0 || !IsGoneOrKilled(process)) continue;
      victim_ = process;
      victim_died_at_ = *risen_at_;
    }
  }
  count_ = count;
  largest_ = largest;
}

void MemoryKills::PutFirst(const std::vector<pid_t>& processes) {
  // More than once, for a child that was forked just before its parent's turn.
  constexpr int kRounds = 3;
  if (rounds_put_first_ == kRounds) return;
  ++rounds_put_first_;
  static const std::string& score = *new std::string(JobsKillScore());
  for (const pid_t process : processes) {
    WriteKernelFile("/proc/" + std::to_string(process) + "/oom_score_adj", score);
  }
}

// Other jobs may share the count, so a rise alone proves nothing.
bool MemoryKills::Explains(pid_t rank, int wait_status) {
  if (!count_) return false;
  Look(largest_);
  const Clock::time_point now = Clock::now();
  // A shell passes its child's fate on as an exit status.
  const bool was_killed = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) == SIGKILL
                                                   : WEXITSTATUS(wait_status) == 128 + SIGKILL;
  if (was_killed && risen_at_ && now - *risen_at_ < 1s) return true;
  // A program that loses a helper, as a data loader's, takes a while to notice and then fails.
  return victim_ != 0 && now - victim_died_at_ < 60s && (was_killed || victim_ != rank);
}

}  // namespace cairn::supervisor

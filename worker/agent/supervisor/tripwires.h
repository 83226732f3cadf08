// Has the kernel kill a job's process groups when this process dies, even by SIGKILL and together
// with its worker, when no process is left that could do it.
#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <vector>

namespace cairn::supervisor {

class Tripwires {
 public:
  Tripwires() = default;
  Tripwires(const Tripwires&) = delete;
  Tripwires& operator=(const Tripwires&) = delete;
  ~Tripwires();  // Kills nothing.

  // Adds the groups of these processes, and lets go of groups that have ended.
  void Cover(const std::vector<pid_t>& processes);

 private:
  std::map<pid_t, std::array<int, 2>> pipes_;  // By group.
};

}  // namespace cairn::supervisor

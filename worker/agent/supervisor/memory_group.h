// Memory limits that the kernel enforces, through control groups. Setting one takes cgroup v2.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cairn::supervisor {

// The folder of this process's cgroup, or empty without cgroup v2.
std::string OwnGroup();

// The folders of the groups whose memory this process counts in, under v1 or v2, from its own to
// the root. In a container, only the last may exist.
std::vector<std::string> OwnMemoryGroups();

// The machine's memory, or the least of those groups' limits.
int64_t MemoryLimitBytes();

// Readies `group` to have limited groups below it, and says whether it may. A group that has such
// children may hold no process itself, so if this process is its only one, it moves to a child.
bool Delegate(const std::string& group);

// A group for one job. It must be empty by the time it is destroyed.
class MemoryGroup {
 public:
  MemoryGroup(const std::string& parent, int64_t limit_bytes);
  MemoryGroup(const MemoryGroup&) = delete;
  MemoryGroup& operator=(const MemoryGroup&) = delete;
  ~MemoryGroup();

  // A process joins by writing "0" here. Negative if there is no group.
  int entrance() const { return entrance_; }
  bool RanOut() const;

 private:
  std::string folder_;
  int entrance_ = -1;
};

}  // namespace cairn::supervisor

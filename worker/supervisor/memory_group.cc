#include "worker/supervisor/memory_group.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/supervisor/kernel_files.h"
#include "worker/supervisor/process_tree.h"

namespace cairn::supervisor {
namespace {

bool Set(const std::string& path, const std::string& value) {
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool written = write(file, value.data(), value.size()) == std::ssize(value);
  close(file);
  return written;
}

bool ListsMemory(const std::string& path) {
  return ReadKernelFile(path).find("memory") != std::string::npos;
}

}  // namespace

std::string OwnGroup() {
  // Only where cgroup v2 is the one hierarchy is this the first line.
  const std::string groups = ReadKernelFile("/proc/self/cgroup");
  if (!groups.starts_with("0::/")) return "";
  return "/sys/fs/cgroup" + groups.substr(3, groups.find('\n') - 3);
}

bool Delegate(const std::string& group) {
  const std::string control = group + "/cgroup.subtree_control";
  if (group.empty() || access(control.c_str(), W_OK) != 0) return false;
  if (ListsMemory(control)) return true;
  if (!ListsMemory(group + "/cgroup.controllers") ||
      ReadKernelFile(group + "/cgroup.procs") != std::to_string(getpid()) + "\n") {
    return false;
  }
  const std::string leaf = group + "/cairn-worker";
  mkdir(leaf.c_str(), 0755);
  return Set(leaf + "/cgroup.procs", "0") && Set(control, "+memory");
}

MemoryGroup::MemoryGroup(const std::string& parent, int64_t limit_bytes) {
  if (parent.empty() || limit_bytes == 0) return;
  folder_ = parent + "/cairn-job-" + std::to_string(getpid());
  rmdir(folder_.c_str());
  if (mkdir(folder_.c_str(), 0755) != 0 ||
      !Set(folder_ + "/memory.max", std::to_string(limit_bytes))) {
    return;
  }
  // Neither of these exists on every kernel, and the limit holds without them.
  Set(folder_ + "/memory.swap.max", "0");
  Set(folder_ + "/memory.oom.group", "1");
  entrance_ = open((folder_ + "/cgroup.procs").c_str(), O_WRONLY | O_CLOEXEC);
}

MemoryGroup::~MemoryGroup() {
  if (entrance_ >= 0) close(entrance_);
  if (!folder_.empty()) rmdir(folder_.c_str());
}

bool MemoryGroup::RanOut() const {
  return entrance_ >= 0 && NumberAfter(ReadKernelFile(folder_ + "/memory.events"), "oom_kill ") > 0;
}

}  // namespace cairn::supervisor

#include "worker/agent/supervisor/memory_group.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "worker/agent/supervisor/kernel_files.h"
#include "worker/agent/supervisor/process_tree.h"

namespace cairn::supervisor {
namespace {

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

std::vector<std::string> OwnMemoryGroups() {
  const std::string groups = "\n" + ReadKernelFile("/proc/self/cgroup");
  // A controller that cgroup v1 has is missing from v2.
  const bool is_v1 = groups.find(":memory:/") != std::string::npos;
  const size_t line = groups.find(is_v1 ? ":memory:/" : "\n0::/");
  if (line == std::string::npos) return {};
  const size_t start = groups.find('/', line);
  std::string path = groups.substr(start, groups.find('\n', start) - start);
  const std::string root = is_v1 ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup";
  std::vector<std::string> folders;
  for (; path.size() > 1; path.resize(path.rfind('/'))) folders.push_back(root + path);
  folders.push_back(root);
  return folders;
}

int64_t MemoryLimitBytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& group : OwnMemoryGroups()) {
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
      const int64_t limit = NumberAfter(ReadKernelFile(group + name), "");
      if (limit > 0) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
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
  return WriteKernelFile(leaf + "/cgroup.procs", "0") && WriteKernelFile(control, "+memory");
}

MemoryGroup::MemoryGroup(const std::string& parent, int64_t limit_bytes) {
  if (parent.empty() || limit_bytes == 0) return;
  folder_ = parent + "/cairn-job-" + std::to_string(getpid());
  rmdir(folder_.c_str());
  if (mkdir(folder_.c_str(), 0755) != 0 ||
      !WriteKernelFile(folder_ + "/memory.max", std::to_string(limit_bytes))) {
    return;
  }
  // Neither of these exists on every kernel, and the limit holds without them.
  WriteKernelFile(folder_ + "/memory.swap.max", "0");
  WriteKernelFile(folder_ + "/memory.oom.group", "1");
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

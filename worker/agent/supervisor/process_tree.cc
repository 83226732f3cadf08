#include "worker/agent/supervisor/process_tree.h"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "worker/agent/supervisor/kernel_files.h"

namespace cairn::supervisor {
namespace {

std::string ProcFolder(pid_t process) { return "/proc/" + std::to_string(process); }

std::vector<pid_t> NumberedEntries(const std::string& folder) {
  std::vector<pid_t> numbers;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return numbers;
  while (const dirent* entry = readdir(listing)) {
    if (const long number = std::strtol(entry->d_name, nullptr, 10); number > 0) {
      numbers.push_back(static_cast<pid_t>(number));
    }
  }
  closedir(listing);
  return numbers;
}

}  // namespace

std::vector<pid_t> ChildrenOf(pid_t parent) {
  static const bool kernel_lists_children = access("/proc/thread-self/children", R_OK) == 0;
  std::vector<pid_t> children;
  if (!kernel_lists_children) {
    for (const pid_t process : NumberedEntries("/proc")) {
      const std::string status = ReadKernelFile(ProcFolder(process) + "/status");
      if (NumberAfter(status, "PPid:") == parent) children.push_back(process);
    }
    return children;
  }
  const std::string tasks = ProcFolder(parent) + "/task/";
  for (const pid_t thread : NumberedEntries(tasks)) {
    std::string list = ReadKernelFile(tasks + std::to_string(thread) + "/children");
    char* rest = list.data();
    while (const long child = std::strtol(rest, &rest, 10))
      children.push_back(static_cast<pid_t>(child));
  }
  return children;
}

std::vector<pid_t> DescendantsOf(pid_t ancestor) {
  std::vector<pid_t> found = ChildrenOf(ancestor);
  for (size_t next = 0; next < found.size(); ++next) {
    for (const pid_t child : ChildrenOf(found[next])) found.push_back(child);
  }
  return found;
}

std::vector<pid_t> WithoutContainerRuntimes(std::vector<pid_t> processes) {
  std::vector<pid_t> spared;
  for (const pid_t process : processes) {
    // Reading the command line can block on a process that is stuck, and reading the name cannot.
    if (!ReadKernelFile(ProcFolder(process) + "/comm").starts_with("starter")) continue;
    const std::string title = ReadKernelFile(ProcFolder(process) + "/cmdline");
    if (!title.starts_with("Apptainer runtime parent") &&
        !title.starts_with("Singularity runtime parent")) {
      continue;
    }
    spared.push_back(process);
    for (const pid_t child : ChildrenOf(process)) {
      const std::string name = ReadKernelFile(ProcFolder(child) + "/comm");
      if (name.starts_with("squashfuse") || name.starts_with("fuse") || name == "gocryptfs\n")
        spared.push_back(child);
    }
  }
  std::erase_if(processes, [&](pid_t process) { return std::ranges::count(spared, process) > 0; });
  return processes;
}

int64_t MemoryOf(const std::vector<pid_t>& processes, bool exact) {
  int64_t kibibytes = 0;
  for (const pid_t process : processes) {
    const std::string shares = exact ? ReadKernelFile(ProcFolder(process) + "/smaps_rollup") : "";
    if (shares.find("Pss_Anon:") != std::string::npos) {
      kibibytes += NumberAfter(shares, "Pss_Anon:") + NumberAfter(shares, "Pss_Shmem:");
      continue;
    }
    const std::string status = ReadKernelFile(ProcFolder(process) + "/status");
    const int64_t resident = NumberAfter(status, "RssAnon:") + NumberAfter(status, "RssShmem:");
    // Before Linux 5.3 a process's share is given only as a whole, with its mapped files.
    const int64_t share = NumberAfter(shares, "Pss:");
    kibibytes += share > 0 ? std::min(share, resident) : resident;
  }
  return kibibytes * 1024;
}

}  // namespace cairn::supervisor

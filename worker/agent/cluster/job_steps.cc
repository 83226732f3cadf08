#include "worker/agent/cluster/job_steps.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "storage/files/file.h"
#include "worker/agent/hooks/protocol.h"

namespace cairn::worker {
namespace {

// Empty if the process lacks the variable, or belongs to another user.
std::string VariableOfProcess(pid_t process, std::string_view name) {
  const std::string all = ReadFile(absl::StrCat("/proc/", process, "/environ")).value_or("");
  for (std::string_view entry : absl::StrSplit(all, '\0')) {
    if (absl::ConsumePrefix(&entry, name) && absl::ConsumePrefix(&entry, "=")) {
      return std::string(entry);
    }
  }
  return "";
}

bool IsSrun(pid_t process) {
  return ReadFile(absl::StrCat("/proc/", process, "/comm")).value_or("") == "srun\n";
}

}  // namespace

bool IsOfOurJobs(pid_t process) {
  return VariableOfProcess(process, hooks::kWorkerVariable) == absl::StrCat(getpid());
}

void AddProcessesOfSteps(const std::vector<std::string>& job_files, std::vector<pid_t>& tree) {
  if (std::ranges::none_of(tree, IsSrun)) return;
  std::error_code error;
  for (fs::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    pid_t process = 0;
    if (absl::SimpleAtoi(entry->path().filename().native(), &process) &&
        std::ranges::count(tree, process) == 0 &&
        std::ranges::count(job_files, VariableOfProcess(process, "CAIRN_JOB")) > 0) {
      tree.push_back(process);
    }
  }
}

}  // namespace cairn::worker

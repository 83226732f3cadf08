#include "worker/agent/gpus/occupants.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "worker/agent/cluster/job_steps.h"
#include "worker/agent/supervisor/kernel_files.h"

namespace cairn::worker {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
// The server of MPS stays on a card with about 30M. Any program of CUDA takes more than this.
constexpr int64_t kMostForMpsServer = 48 * kMebibyte;
// Browsers and remote desktops compute a little, besides drawing.
constexpr int64_t kMostForDesktopProgram = 1024 * kMebibyte;
// What may be in use without any process to account for it.
constexpr int64_t kMostUnexplained = 1024 * kMebibyte;

bool ExistsHere(pid_t pid) { return kill(pid, 0) == 0 || errno == EPERM; }

bool IsMpsServer(const GpuProcess& process) {
  if (process.draws) return false;
  const int64_t bytes = process.memory_bytes.value_or(0);
  return (bytes > 0 && bytes <= kMostForMpsServer) ||
         NameOfGpuProcess(process.pid) == "nvidia-cuda-mps-server";
}

bool IsOfADesktop(const GpuProcess& process) {
  return process.draws &&
         (!process.computes || process.memory_bytes.value_or(0) <= kMostForDesktopProgram);
}

}  // namespace

pid_t SupervisorOf(pid_t pid) {
  while (pid > 1) {
    const std::string status = supervisor::ReadKernelFile(absl::StrCat("/proc/", pid, "/status"));
    const auto parent = static_cast<pid_t>(supervisor::NumberAfter(status, "PPid:"));
    if (parent == getpid()) return pid;
    pid = parent;
  }
  return 0;
}

void Occupants::Update(const CardReading& reading, bool has_jobs) {
  const std::set<pid_t> earlier_others = std::exchange(others_, {});
  can_tell_jobs_apart_ = true;
  const GpuProcess* user = nullptr;
  const GpuProcess* largest_of_desktop = nullptr;
  int64_t desktop_bytes = 0;
  int64_t listed_bytes = 0;
  for (const GpuProcess& process : reading.processes) {
    listed_bytes += process.memory_bytes.value_or(0);
    // It does its clients' work under its own id. They are listed beside it.
    if (IsMpsServer(process)) {
      can_tell_jobs_apart_ = false;
      continue;
    }
    if (has_jobs && SupervisorOf(process.pid) != 0) continue;
    const bool is_new_and_nameless =
        !earlier_others.contains(process.pid) && !ExistsHere(process.pid);
    if (has_jobs && (is_new_and_nameless || IsOfOurJobs(process.pid))) {
      can_tell_jobs_apart_ = false;
      continue;
    }
    others_.insert(process.pid);
    if (IsOfADesktop(process)) {
      desktop_bytes += process.memory_bytes.value_or(0);
      if (largest_of_desktop == nullptr || process.memory_bytes > largest_of_desktop->memory_bytes)
        largest_of_desktop = &process;
    } else if (user == nullptr) {
      user = &process;
    }
  }
  // That much is a game or a renderer.
  if (user == nullptr && desktop_bytes > std::max(card_.memory_bytes / 4, kMostForDesktopProgram))
    user = largest_of_desktop;
  // Our own jobs may be as invisible as others' processes are.
  const bool has_hidden_user =
      !has_jobs && reading.used_bytes.value_or(0) - listed_bytes > kMostUnexplained;
  why_unavailable_ = reading.defect;
  if (why_unavailable_.empty() && !share_ && (user != nullptr || has_hidden_user)) {
    why_unavailable_ = DescribeUser(user);
  }
}

// It gives no figure that changes all the time, since each change is sent to the server.
std::string Occupants::DescribeUser(const GpuProcess* process) const {
  std::string who = "a process that this worker cannot see";
  if (process != nullptr && process->pid > 0) {
    const std::string name = ToValidUtf8(NameOfGpuProcess(process->pid));
    who = absl::StrCat("process ", process->pid, name.empty() ? "" : " (" + name + ")");
  }
  return absl::StrCat("is in use by ", who,
                      card_.exclusive ? ", and takes one process at a time"
                                      : "; --share-gpus uses it all the same");
}

}  // namespace cairn::worker

#include "worker/agent/cluster/memory_guard.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "base/environment.h"
#include "worker/agent/cluster/allocation.h"
#include "worker/agent/cluster/script_variables.h"
#include "worker/agent/supervisor/kernel_files.h"
#include "worker/agent/supervisor/process_tree.h"
#include "worker/agent/supervisor/protocol.h"
#include "worker/agent/supervisor/ration.h"

namespace cairn::worker {

MemoryGuard::MemoryGuard() {
  const std::string rules = EnvironmentVariable(kMemoryRulesVariable);
  const auto has = [&](const char* word) { return absl::StrContainsIgnoreCase(rules, word); };
  if (has("OverMemoryKill") || has("MemLimitEnforce")) limit_bytes_ = GrantedMebibytes() << 20;
  if (has("UsePss")) {
    file_ = "/smaps_rollup";
    key_ = "Pss:";
  } else if (has("NoShare")) {
    key_ = "RssAnon:";
  }
}

std::jthread MemoryGuard::Start() {
  if (limit_bytes_ == 0) return {};
  return std::jthread([this](const std::stop_token& over) { Guard(over); });
}

void MemoryGuard::NoteAskedMemory(pid_t supervisor, int64_t bytes) {
  if (limit_bytes_ == 0) return;
  const std::lock_guard lock(mutex_);
  asked_bytes_[supervisor] = bytes;
}

int64_t MemoryGuard::AskedBytes(pid_t supervisor) {
  const std::lock_guard lock(mutex_);
  return asked_bytes_[supervisor];
}

int64_t MemoryGuard::BytesOf(pid_t process) const {
  const std::string text = supervisor::ReadKernelFile("/proc/" + std::to_string(process) + file_);
  return supervisor::NumberAfter(text, key_) * 1024;
}

MemoryGuard::Census MemoryGuard::TakeCensus() {
  Census census = {.bytes = BytesOf(getpid())};
  int64_t most = INT64_MIN;
  for (const pid_t child : supervisor::ChildrenOf(getpid())) {
    const std::vector<pid_t> job = supervisor::DescendantsOf(child);
    int64_t bytes = 0;
    for (const pid_t process : job) bytes += BytesOf(process);
    census.bytes += bytes + BytesOf(child);
    const int64_t excess = bytes - AskedBytes(child);
    if (job.empty() || excess <= most) continue;
    most = excess;
    census.supervisor = child;
    census.process = job[0];
  }
  return census;
}

void MemoryGuard::Guard(const std::stop_token& over) {
  using namespace std::chrono_literals;
  using Steady = std::chrono::steady_clock;
  // A forked process counts its parent's memory again until it calls exec. Slurm would hardly ever
  // see so brief an excess, so the guard lets it pass too.
  constexpr auto kTolerated = 500ms;
  supervisor::Ration ration;
  Steady::time_point last_within = Steady::now();
  pid_t ending = 0;  // The supervisor that has been told to end its job.
  for (; !over.stop_requested(); std::this_thread::sleep_for(100ms)) {
    if (!ration.IsDue()) continue;
    ration.Begin();
    const Census census = TakeCensus();
    ration.End();
    // One job at a time: the next is judged once the memory of the last has come back.
    if (ending != 0 && supervisor::ChildrenOf(ending).empty()) ending = 0;
    if (census.bytes <= limit_bytes_) ending = 0;
    if (census.bytes <= limit_bytes_ || ending != 0) last_within = Steady::now();
    if (Steady::now() - last_within < kTolerated || census.supervisor == 0) continue;
    sigqueue(census.supervisor, supervisor::OutOfMemorySignal(), {.sival_int = census.process});
    ending = census.supervisor;
  }
}

}  // namespace cairn::worker

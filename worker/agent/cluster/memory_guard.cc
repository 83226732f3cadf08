#include "worker/agent/cluster/memory_guard.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "base/environment.h"
#include "worker/agent/allocation.h"
#include "worker/agent/cluster/script_variables.h"
#include "worker/agent/supervisor/kernel_files.h"
#include "worker/agent/supervisor/process_tree.h"
#include "worker/agent/supervisor/protocol.h"
#include "worker/agent/supervisor/ration.h"

namespace cairn::worker {
namespace {

// Where the kernel gives the figure that Slurm adds up.
struct SlurmsMeasure {
  const char* file;
  const char* key;

  int64_t BytesOf(pid_t process) const {
    const std::string text = supervisor::ReadKernelFile("/proc/" + std::to_string(process) + file);
    return supervisor::NumberAfter(text, key) * 1024;
  }
};

class AskedMemory {
 public:
  static AskedMemory& OfAll() {
    static AskedMemory& all = *new AskedMemory;
    return all;
  }

  void Set(pid_t supervisor, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    bytes_[supervisor] = bytes;
  }

  int64_t Get(pid_t supervisor) {
    const std::lock_guard lock(mutex_);
    return bytes_[supervisor];
  }

 private:
  std::mutex mutex_;
  std::map<pid_t, int64_t> bytes_;
};

struct MemoryCensus {
  int64_t bytes = 0;
  // Of the job that has the most beyond what it asked for.
  pid_t supervisor = 0;
  pid_t process = 0;
};

MemoryCensus TakeCensus(const SlurmsMeasure& measure) {
  MemoryCensus census = {.bytes = measure.BytesOf(getpid())};
  int64_t most = INT64_MIN;
  for (const pid_t child : supervisor::ChildrenOf(getpid())) {
    const std::vector<pid_t> job = supervisor::DescendantsOf(child);
    int64_t bytes = 0;
    for (const pid_t process : job) bytes += measure.BytesOf(process);
    census.bytes += bytes + measure.BytesOf(child);
    const int64_t excess = bytes - AskedMemory::OfAll().Get(child);
    if (job.empty() || excess <= most) continue;
    most = excess;
    census.supervisor = child;
    census.process = job[0];
  }
  return census;
}

void GuardMemory(const std::stop_token& over, SlurmsMeasure measure, int64_t limit_bytes) {
  using namespace std::chrono_literals;
  using Steady = std::chrono::steady_clock;
  // A fork counts twice until its exec, which Slurm would hardly ever see.
  constexpr auto kTolerated = 500ms;
  supervisor::Ration ration;
  Steady::time_point last_within = Steady::now();
  pid_t ending = 0;
  for (; !over.stop_requested(); std::this_thread::sleep_for(100ms)) {
    if (!ration.IsDue()) continue;
    ration.Begin();
    const MemoryCensus census = TakeCensus(measure);
    ration.End();
    // One job at a time: the next is judged once the memory of the last has come back.
    if (ending != 0 && supervisor::ChildrenOf(ending).empty()) ending = 0;
    if (census.bytes <= limit_bytes) ending = 0;
    if (census.bytes <= limit_bytes || ending != 0) last_within = Steady::now();
    if (Steady::now() - last_within < kTolerated || census.supervisor == 0) continue;
    sigqueue(census.supervisor, supervisor::OutOfMemorySignal(), {.sival_int = census.process});
    ending = census.supervisor;
  }
}

}  // namespace

void NoteAskedMemory(pid_t supervisor, int64_t bytes) {
  AskedMemory::OfAll().Set(supervisor, bytes);
}

std::jthread StartMemoryGuard() {
  const std::string rules = EnvironmentVariable(kMemoryRulesVariable);
  const auto has = [&](const char* word) { return absl::StrContainsIgnoreCase(rules, word); };
  const int64_t limit_bytes = GrantedMebibytes() << 20;
  if (limit_bytes == 0 || !(has("OverMemoryKill") || has("MemLimitEnforce"))) return {};
  const SlurmsMeasure measure = has("UsePss")    ? SlurmsMeasure{"/smaps_rollup", "Pss:"}
                                : has("NoShare") ? SlurmsMeasure{"/status", "RssAnon:"}
                                                 : SlurmsMeasure{"/status", "VmRSS:"};
  return std::jthread(GuardMemory, measure, limit_bytes);
}

}  // namespace cairn::worker

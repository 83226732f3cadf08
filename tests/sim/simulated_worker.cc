#include "tests/sim/simulated_worker.h"

#include <algorithm>
#include <array>

#include "storage/files/digest.h"

namespace cairn::sim {
namespace {

using core::Outcome;
using Phase = SimulatedWorker::Held::Phase;

constexpr size_t kMostStaged = 3;

// Differs with each attempt, so that a result from the wrong one would show.
db::Output Made(const std::string& name, const core::AttemptKey& key) {
  const std::string path = std::to_string(key.number);
  return {.name = name, .path = path, .digest = DigestOf(key.job.ToHex() + name + path)};
}

}  // namespace

SimulatedWorker::Held* SimulatedWorker::Find(const core::AttemptKey& key) {
  const auto found =
      std::ranges::find_if(held_, [&](const Held& held) { return held.job.key == key; });
  return found == held_.end() ? nullptr : &*found;
}

void SimulatedWorker::Greet(Connection& connection) {
  ++offer_.connection;
  Hello hello = {offer_};
  for (Held& held : held_) {
    hello.held.push_back(held.job.key);
    held.sent = false;
  }
  connection.requests.emplace_back(std::move(hello));
  has_news_ = true;
}

void SimulatedWorker::Obey(const Response& response) {
  for (const core::AttemptKey& key : response.stop) {
    if (Held* held = Find(key)) held->stop = true;
  }
  for (const core::AttemptKey& key : response.acknowledged) {
    Held* held = Find(key);
    if (held == nullptr || !std::exchange(held->sent, false)) continue;
    if (held->reports.front().ending) {
      held_.erase(held_.begin() + (held - held_.data()));
    } else {
      held->reports.pop_front();
    }
  }
  for (const Assignment& job : response.assignments) {
    if (Find(job.key) == nullptr) held_.push_back({job});
  }
}

void SimulatedWorker::SetUnavailable(size_t gpu, bool is_unavailable) {
  offer_.gpus[gpu].unavailable = is_unavailable ? "is in use" : "";
  has_news_ = true;
}

void SimulatedWorker::Speak(Connection& connection) {
  if (std::exchange(has_news_, false)) {
    for (const core::Gpu& gpu : offer_.gpus) {
      connection.requests.emplace_back(GpuNews{gpu.id, gpu.unavailable});
    }
    connection.requests.emplace_back(Staged{{machine_.staged.begin(), machine_.staged.end()}});
  }
  for (Held& held : held_) {
    if (!held.reports.empty() && !std::exchange(held.sent, true)) {
      connection.requests.emplace_back(held.reports.front());
    }
  }
  if (connection.requests.empty()) connection.requests.emplace_back(Heartbeat{});
}

bool SimulatedWorker::HasRoom(const Assignment& job) const {
  uint32_t cpu = job.needs.cpu;
  std::map<std::string, int64_t> shares;
  for (const Held& held : held_) {
    if (held.phase != Phase::kRunning) continue;
    cpu += held.job.needs.cpu;
    for (const std::string& gpu : held.job.gpus) shares[gpu] += held.job.needs.gpu_share;
  }
  return cpu <= offer_.cpu && std::ranges::all_of(job.gpus, [&](const std::string& gpu) {
           return shares[gpu] + job.needs.gpu_share <= core::kWholeGpu;
         });
}

bool SimulatedWorker::FindsAGpuTaken(const Assignment& job) const {
  return std::ranges::any_of(
      job.gpus, [&](const std::string& gpu) { return !offer_.FindGpu(gpu)->unavailable.empty(); });
}

// Copies one thing that the job lacks, and returns whether it did. What this job or a running one
// reads is never evicted; without room, the job reads the original.
bool SimulatedWorker::StageNext(const Assignment& job) {
  std::deque<uint64_t>& staged = machine_.staged;
  const auto lacking = std::ranges::find_if(
      job.staged, [&](uint64_t key) { return std::ranges::count(staged, key) == 0; });
  if (lacking == job.staged.end()) return false;
  if (staged.size() == kMostStaged) {
    const auto unused = std::ranges::find_if(staged, [&](uint64_t key) {
      return std::ranges::count(job.staged, key) == 0 &&
             std::ranges::none_of(held_, [&](const Held& held) {
               return held.phase == Phase::kRunning && std::ranges::count(held.job.staged, key) > 0;
             });
    });
    if (unused == staged.end()) return false;
    staged.erase(unused);
  }
  staged.push_back(*lacking);
  has_news_ = true;
  return true;
}

// A job is killed if it passes its own limit, or if the machine is full and it is the largest job,
// which is the one that the kernel picks.
bool SimulatedWorker::IsKilledForMemory(const Held& held) const {
  const int64_t own = held.job.memory_bytes;
  if (held.job.needs.memory_bytes > 0 && own > held.job.needs.memory_bytes) return true;
  int64_t all = 0;
  for (const Held& other : held_) {
    if (other.phase != Phase::kRunning) continue;
    if (other.job.memory_bytes > own) return false;
    all += other.job.memory_bytes;
  }
  return all > offer_.memory_bytes;
}

core::Report& SimulatedWorker::End(Held& held, Outcome outcome) {
  held.phase = Phase::kEnded;
  return held.reports.emplace_back(
      core::Report{.key = held.job.key, .ending = db::Ending{outcome}});
}

std::optional<Assignment> SimulatedWorker::Work(Chance& chance, bool faults) {
  if (held_.empty()) return std::nullopt;
  Held& held = chance.Pick(held_);
  if (held.phase == Phase::kRunning) Advance(held, chance, faults);
  if (held.phase != Phase::kQueued) return std::nullopt;
  if (held.stop || (held.job.ahead && chance.OneIn(8)) || FindsAGpuTaken(held.job)) {
    End(held, Outcome::kReturned);
  } else if (faults && chance.OneIn(20)) {
    End(held, Outcome::kReturned).back_off = true;
  } else if (HasRoom(held.job) && !StageNext(held.job)) {
    held.phase = Phase::kRunning;
    if (held.job.needs.nodes > 1 && held.job.node == 0) {
      held.reports.push_back({.key = held.job.key, .master_port = 1});
    }
    return held.job;
  }
  return std::nullopt;
}

void SimulatedWorker::Advance(Held& held, Chance& chance, bool faults) {
  static constexpr std::array kFailures = {Outcome::kError,     Outcome::kOutOfMemory,
                                           Outcome::kStalled,   Outcome::kOutOfTime,
                                           Outcome::kPreempted, Outcome::kLaunchFailed};
  const core::AttemptKey& key = held.job.key;
  const auto broken = std::ranges::find_first_of(held.job.gpus, machine_.broken_gpus);
  // A stop can come too late to keep a job from succeeding.
  if (held.stop && !chance.OneIn(3)) {
    End(held, Outcome::kCancelled);
  } else if (IsKilledForMemory(held)) {
    End(held, Outcome::kOutOfMemory).ending->peak_memory_bytes = held.job.memory_bytes;
  } else if (broken != held.job.gpus.end()) {
    End(held, Outcome::kGpuFault).faulty_gpus = {*broken};
  } else if (faults && chance.OneIn(10)) {
    End(held, chance.Pick(kFailures));
  } else if (held.job.node == 0 && !std::exchange(held.published, true)) {
    held.reports.push_back({.key = key, .published = {Made(kPart, key)}});
  } else {
    core::Report& report = End(held, Outcome::kSucceeded);
    report.ending->seconds = chance.OneIn(4) ? 5 : 0.001;
    if (held.job.node == 0) report.outputs = {Made(kWhole, key)};
  }
}

}  // namespace cairn::sim

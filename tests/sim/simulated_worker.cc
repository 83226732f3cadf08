#include "tests/sim/simulated_worker.h"

#include <algorithm>
#include <array>

#include "storage/files/digest.h"

namespace cairn::sim {
namespace {

using core::Outcome;
using Phase = SimulatedWorker::Held::Phase;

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

void SimulatedWorker::Speak(Connection& connection) {
  for (Held& held : held_) {
    if (!held.reports.empty() && !std::exchange(held.sent, true)) {
      connection.requests.emplace_back(held.reports.front());
    }
  }
  if (connection.requests.empty()) connection.requests.emplace_back(Heartbeat{});
}

bool SimulatedWorker::HasRoom(const Assignment& job) const {
  uint32_t cpu = job.needs.cpu;
  for (const Held& held : held_) {
    if (held.phase != Phase::kRunning) continue;
    cpu += held.job.needs.cpu;
    if (std::ranges::find_first_of(held.job.gpus, job.gpus) != held.job.gpus.end()) return false;
  }
  return cpu <= offer_.cpu;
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
  if (held.stop || (held.job.ahead && chance.OneIn(8))) {
    End(held, Outcome::kReturned);
  } else if (faults && chance.OneIn(20)) {
    End(held, Outcome::kReturned).back_off = true;
  } else if (HasRoom(held.job)) {
    held.phase = Phase::kRunning;
    if (held.job.needs.nodes > 1 && held.job.node == 0) {
      held.reports.push_back({.key = held.job.key, .master_port = 1});
    }
    return held.job;
  }
  return std::nullopt;
}

void SimulatedWorker::Advance(Held& held, Chance& chance, bool faults) {
  static constexpr std::array kFailures = {Outcome::kError, Outcome::kOutOfMemory,
                                           Outcome::kOutOfTime, Outcome::kPreempted,
                                           Outcome::kLaunchFailed};
  const core::AttemptKey& key = held.job.key;
  // A stop can come too late to keep a job from succeeding.
  if (held.stop && !chance.OneIn(3)) {
    End(held, Outcome::kCancelled);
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

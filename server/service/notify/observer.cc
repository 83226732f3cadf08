#include "server/service/notify/observer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "server/service/notify/wording.h"
#include "storage/db/outbox.h"

namespace cairn::notify {
namespace {

// Waiting jobs count as work, since they may wait for one that is cancelled here but goes on for
// another experiment. If a job is held, though, they may be waiting for the user.
bool HasWork(const core::Experiment& experiment) {
  using core::State;
  const core::StateCounts& counts = experiment.counts;
  return counts[State::kReady] + counts[State::kRunning] > 0 ||
         (counts[State::kWaiting] > 0 && counts[State::kHeld] == 0);
}

// The ready jobs in groups that need the same, whichever experiments they are of.
std::vector<core::Placer::Backlog> BacklogsByNeeds(const core::Placer& placer) {
  std::vector<core::Placer::Backlog> backlogs;
  std::map<core::SettingsIndex, size_t> places;
  for (const core::Placer::Backlog& backlog : placer.Backlogs()) {
    const auto [place, is_new] = places.try_emplace(backlog.settings, backlogs.size());
    if (is_new) {
      backlogs.push_back(backlog);
    } else {
      backlogs[place->second].count += backlog.count;
    }
  }
  return backlogs;
}

}  // namespace

void Observer::Load(Ledger& ledger) {
  if (is_loaded_.exchange(true)) return;
  watched_.clear();
  for (const auto& [experiment, json] : db::ReadWatched(ledger.db)) {
    std::optional<Watched> watched = ParseWatched(json);
    if (watched && experiment < ledger.graph().experiments().size()) {
      watched_.emplace(experiment, *std::move(watched));
    }
  }
}

void Observer::Save(Ledger& ledger, core::ExperimentIndex experiment) {
  db::SetWatched(ledger.db, experiment, Serialize(watched_.at(experiment)));
}

void Observer::Tell(Ledger& ledger, std::string_view event, Pace* pace,
                    absl::FunctionRef<Message()> compose) {
  const absl::StatusOr<Settings> settings =
      read_settings_ == nullptr ? Settings() : read_settings_(ledger.store.workspace());
  if (pace != nullptr) {
    pace->Count(ledger.unix_seconds, settings.value_or(Settings()).quiet_seconds);
  }
  // While site.yaml has a mistake, the message is kept for whichever channels it will name.
  if (settings.ok() && !settings->Wants(event)) return;
  const std::string json = Serialize(compose());
  for (const std::string_view channel : kChannels) {
    if (!settings.ok() || settings->Has(channel)) db::AddToOutbox(ledger.db, channel, json);
  }
  doorbell_.Ring();
}

void Observer::AttemptEnded(const db::Attempt& attempt) {
  if (attempt.ending.outcome == db::Outcome::kStalled) stalled_gangs_.push_back(attempt);
}

void Observer::StatesMayHaveChanged(Ledger& ledger) {
  Load(ledger);
  for (auto entry = watched_.begin(); entry != watched_.end();) {
    const core::ExperimentIndex index = entry->first;
    const core::Experiment& experiment = ledger.graph().experiments()[index];
    const uint64_t failures = experiment.counts[core::State::kFailed];
    if (HasWork(experiment)) {
      if (failures != entry->second.told_failures) TellOfFailures(ledger, index);
      ++entry;
      continue;
    }
    const double seconds = std::max(0.0, ledger.unix_seconds - entry->second.since_unix_seconds);
    Tell(ledger, failures > 0 ? kFailed : kEnded, nullptr,
         [&] { return EndMessage(ledger, index, seconds); });
    db::RemoveWatched(ledger.db, index);
    entry = watched_.erase(entry);
  }
  for (const db::Attempt& attempt : std::exchange(stalled_gangs_, {})) {
    TellOfStalledGang(ledger, attempt);
  }
}

void Observer::ClientHasWritten(Ledger& ledger) {
  const std::deque<core::Experiment>& experiments = ledger.graph().experiments();
  std::erase_if(watched_, [&](const auto& entry) {
    if (HasWork(experiments[entry.first])) return false;
    db::RemoveWatched(ledger.db, entry.first);
    return true;
  });
  for (core::ExperimentIndex index = 0; index < experiments.size(); ++index) {
    const core::Experiment& experiment = experiments[index];
    if (!HasWork(experiment)) continue;
    Watched& watched = watched_[index];
    if (watched.submission == experiment.record.submission) continue;
    // A retry of one job leaves the others failed, which is no news.
    watched = {.submission = experiment.record.submission,
               .since_unix_seconds = ledger.unix_seconds,
               .told_failures = experiment.counts[core::State::kFailed]};
    Save(ledger, index);
  }
}

void Observer::TellOfFailures(Ledger& ledger, core::ExperimentIndex index) {
  Watched& watched = watched_.at(index);
  const uint64_t failures = ledger.graph().experiments()[index].counts[core::State::kFailed];
  if (failures < watched.told_failures) {
    watched.failing = {};  // Whoever has retried a job wants to hear at once if it fails again.
  } else if (watched.failing.Allows(ledger.unix_seconds) && ledger.alarm.empty()) {
    Tell(ledger, kFailing, &watched.failing, [&] { return FailingMessage(ledger, index); });
  } else {
    return;
  }
  watched.told_failures = failures;
  Save(ledger, index);
}

void Observer::TellOfStalledGang(Ledger& ledger, const db::Attempt& attempt) {
  const auto watched = watched_.find(attempt.experiment);
  // A gang that is not tried again is told of as a failure.
  if (watched == watched_.end() || !ledger.graph().job(attempt.job).history().failure.empty() ||
      !watched->second.stalled_gang.Allows(ledger.unix_seconds)) {
    return;
  }
  Tell(ledger, kStalled, &watched->second.stalled_gang,
       [&] { return StalledGangMessage(ledger, attempt); });
  Save(ledger, attempt.experiment);
}

void Observer::LookForStalls(Ledger& ledger, const Settings& settings) {
  if (!ledger.alarm.empty()) return;
  Load(ledger);
  TellOfWaitingJobs(ledger, settings.stall_seconds);
  TellOfIdleGpus(ledger);
}

// Jobs that only wait their turn behind others have not stalled. One message covers all
// experiments, since one missing worker holds them all up.
void Observer::TellOfWaitingJobs(Ledger& ledger, double stall_seconds) {
  const core::Scheduler& scheduler = ledger.scheduler;
  std::map<core::SettingsIndex, Wait> waits;
  std::vector<core::Placer::Backlog> overdue;
  for (const core::Placer::Backlog& backlog : BacklogsByNeeds(scheduler.placer())) {
    if (!scheduler.attempts().empty() &&
        scheduler.cluster().CouldFit(ledger.graph().settings(backlog.settings))) {
      continue;
    }
    const auto earlier = waits_.find(backlog.settings);
    const bool goes_on = earlier != waits_.end() && backlog.count >= earlier->second.jobs;
    const core::Time since = goes_on ? earlier->second.since : ledger.now;
    waits[backlog.settings] = {since, backlog.count};
    if (std::chrono::duration<double>(ledger.now - since).count() >= stall_seconds) {
      overdue.push_back(backlog);
    }
  }
  waits_ = std::move(waits);

  std::set<core::SettingsIndex> told;
  for (auto& [experiment, watched] : watched_) {
    const auto is_over = [&](core::SettingsIndex needs) { return !waits_.contains(needs); };
    if (std::erase_if(watched.told_waiting, is_over) > 0) Save(ledger, experiment);
    told.insert(watched.told_waiting.begin(), watched.told_waiting.end());
  }
  const auto experiment_of = [&](const core::Placer::Backlog& backlog) {
    return ledger.graph().job(backlog.first).runs_for.value_or(UINT32_MAX);
  };
  const auto news = std::ranges::find_if(overdue, [&](const core::Placer::Backlog& backlog) {
    const auto watched = watched_.find(experiment_of(backlog));
    return !told.contains(backlog.settings) && watched != watched_.end() &&
           watched->second.waiting.Allows(ledger.unix_seconds);
  });
  if (news == overdue.end()) return;
  std::rotate(overdue.begin(), news, news + 1);
  const core::ExperimentIndex experiment = experiment_of(overdue[0]);
  Watched& watched = watched_.at(experiment);
  Tell(ledger, kStalled, &watched.waiting,
       [&] { return WaitingMessage(ledger, experiment, overdue, stall_seconds); });
  for (const core::Placer::Backlog& backlog : overdue)
    watched.told_waiting.insert(backlog.settings);
  Save(ledger, experiment);
}

// Each attempt is told of once.
void Observer::TellOfIdleGpus(Ledger& ledger) {
  const std::map<core::JobIndex, core::Attempt>& attempts = ledger.scheduler.attempts();
  const auto is_open = [&](core::JobIndex job, uint32_t number) {
    return attempts.contains(job) && attempts.at(job).record.number == number;
  };
  std::map<core::ExperimentIndex, std::vector<core::JobIndex>> untold;
  for (const auto& [job, live] : ledger.live) {
    if (live.idle_gpu_seconds.empty() || !is_open(job, live.attempt)) continue;
    const auto watched = watched_.find(attempts.at(job).record.experiment);
    if (watched != watched_.end() && watched->second.idle_gpu.Allows(ledger.unix_seconds) &&
        !watched->second.told_idle.contains({job, live.attempt})) {
      untold[watched->first].push_back(job);
    }
  }
  for (const auto& [experiment, jobs] : untold) {
    Watched& watched = watched_.at(experiment);
    Tell(ledger, kStalled, &watched.idle_gpu,
         [&] { return IdleGpuMessage(ledger, experiment, jobs); });
    std::erase_if(watched.told_idle,
                  [&](const auto& attempt) { return !is_open(attempt.first, attempt.second); });
    for (const core::JobIndex job : jobs) watched.told_idle.emplace(job, ledger.live[job].attempt);
    Save(ledger, experiment);
  }
}

void Observer::CommitFailed(const absl::Status& failure) {
  Reload();
  stalled_gangs_.clear();
  {
    const std::lock_guard lock(mutex_);
    alarm_ = failure.message();
  }
  // Whoever is woken calls the engine, which may fail again at once.
  const auto now = std::chrono::steady_clock::now();
  if (now < next_alarm_ring_) return;
  next_alarm_ring_ = now + std::chrono::seconds(10);
  doorbell_.Ring();
}

std::string Observer::TakeAlarm() {
  const std::lock_guard lock(mutex_);
  return std::exchange(alarm_, "");
}

}  // namespace cairn::notify

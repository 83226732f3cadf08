#include "server/core/scheduler.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"

namespace cairn::core {

Scheduler::Scheduler(db::Snapshot snapshot, Policy policy, Time now)
    : policy_(std::move(policy)),
      graph_(snapshot, /*asleep=*/policy_.embedded),
      placer_(graph_, cluster_) {
  Restore(snapshot, now);
  Settle();
  graph_.TakeTransitions();
}

// Workers keep their jobs through a restart: each has a whole lease in which to dial again.
void Scheduler::Restore(db::Snapshot& snapshot, Time now) {
  for (db::Attempt& record : snapshot.open_attempts) {
    Attempt& attempt = attempts_[record.job];
    const Settings& needs = graph_.settings(record.settings);
    for (const db::Place& place : record.places) {
      const WorkerId id = cluster_.Admit(place.worker_instance, place.worker_name);
      Worker& worker = cluster_.worker(id);
      worker.offer.embedded = place.embedded;
      worker.lease_end = now + policy_.lease;
      // A node that had ended reports that again, as it was not acknowledged.
      cluster_.Occupy(id, record.job, needs, HeldGpus(place));
      attempt.nodes.push_back({.worker = id, .sent = true});
    }
    placer_.Charge(record.experiment, needs, +1);
    graph_.SetRunning(record.job, true);
    attempt.consumed.resize(graph_.job(record.job).uses.size());
    attempt.record = std::move(record);
    attempt.stopping = attempt.record.cancelled || IsDiscarded(attempt) ||
                       attempt.record.ending.outcome != Outcome::kNone;
  }
  for (const db::Consumed& consumed : snapshot.consumed) {
    const auto attempt = attempts_.find(consumed.job);
    if (attempt == attempts_.end() || attempt->second.record.number != consumed.attempt) continue;
    attempt->second.consumed[consumed.use] = db::Fingerprint(consumed.digest);
  }
  std::vector<WorkerId> gone;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (worker.offer.embedded) gone.push_back(id);
  }
  for (const WorkerId id : gone) Lose(id, "ended with the `cairn run` that it was part of");
}

WorkerId Scheduler::Join(WorkerOffer offer, const std::vector<AttemptKey>& held, bool draining,
                         Time now) {
  const WorkerId id = cluster_.Admit(offer.instance, offer.name);
  Worker& worker = cluster_.worker(id);
  if (offer.connection < worker.offer.connection) return 0;
  offer.name = worker.offer.name;
  worker.offer = std::move(offer);
  worker.connected = true;
  worker.lease_end = now + policy_.lease;
  if (worker.draining) commands_.push_back({Command::Type::kDrain, id});
  worker.draining = worker.draining || draining;
  if (!worker.used_gpus.empty()) cluster_.RecountSharedGpus();

  for (const AttemptKey& key : held) {
    const Attempt* attempt = Current(id, key);
    if (attempt == nullptr || attempt->stopping)
      commands_.push_back({Command::Type::kStop, id, key});
  }
  // What we sent and it does not hold never arrived.
  for (const JobIndex job : std::vector(worker.jobs.begin(), worker.jobs.end())) {
    Attempt& attempt = attempts_.at(job);
    const auto node = std::ranges::find(attempt.nodes, id, &Attempt::Node::worker);
    if (!node->sent || std::ranges::count(held, KeyOf(attempt)) > 0) continue;
    EndNode(attempt, node - attempt.nodes.begin(), {.outcome = Outcome::kReturned});
    CloseIfEnded(job);
  }
  Settle();
  return id;
}

void Scheduler::Renew(WorkerId worker, Time now) {
  if (Worker* known = cluster_.Find(worker)) known->lease_end = now + policy_.lease;
}

void Scheduler::Disconnect(WorkerId worker, Time now) {
  Worker* known = cluster_.Find(worker);
  if (known == nullptr) return;
  known->connected = false;
  // A closed connection most often means a dead worker, so do not wait as long as for silence.
  known->lease_end = std::min(known->lease_end, now + policy_.lease / 3);
  if (known->jobs.empty()) cluster_.Remove(worker);
}

void Scheduler::Drain(WorkerId worker) {
  cluster_.worker(worker).draining = true;
  commands_.push_back({Command::Type::kDrain, worker});
}

void Scheduler::Lose(WorkerId id, std::string_view why) {
  const Worker& worker = cluster_.worker(id);
  const std::string message = absl::StrCat("worker ", worker.offer.name, " ", why);
  while (!worker.jobs.empty()) {
    const JobIndex job = *worker.jobs.begin();
    Attempt& attempt = attempts_.at(job);
    const auto node = static_cast<uint32_t>(
        std::ranges::find(attempt.nodes, id, &Attempt::Node::worker) - attempt.nodes.begin());
    EndNode(attempt, node,
            {.outcome = Outcome::kWorkerLost,
             .message = message,
             .failed_rank =
                 node * graph_.job(job).ranks / static_cast<uint32_t>(attempt.nodes.size())});
    CloseIfEnded(job);
  }
  commands_.push_back({Command::Type::kDismiss, id});
  cluster_.Remove(id);
}

// A worker of a standing server may not be able to reach the one that stands in for it.
bool Scheduler::MayGiveUp(const Worker& worker) const {
  const auto is_wanted_here = [&](JobIndex job) { return graph_.job(job).patron.has_value(); };
  return policy_.reachable && (!policy_.embedded || worker.connected || worker.jobs.empty() ||
                               std::ranges::any_of(worker.jobs, is_wanted_here));
}

void Scheduler::Dispatch(Time now) {
  std::vector<WorkerId> expired;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (worker.lease_end <= now && !MayGiveUp(worker)) Renew(id, now);
    if (worker.lease_end <= now) expired.push_back(id);
    if (const std::optional<Time> deadline = worker.offer.deadline) {
      cluster_.worker(id).time_left = std::max(*deadline - now, Time{});
    }
    if (worker.resting_until && *worker.resting_until <= now) {
      Worker& rested = cluster_.worker(id);
      rested.resting_until.reset();
      rested.set_aside = false;
    }
  }
  for (const WorkerId id : expired) {
    Lose(id, cluster_.worker(id).connected ? "fell silent" : "went away");
  }
  Settle();
  if (policy_.embedded) FailMisfits();
  placer_.Place([this](const Placement& placement) { Open(placement); });
  Settle();
  DrainIdle(now);
}

// The workers of one allocation leave together, since it is paid for whole until the last has gone.
void Scheduler::DrainIdle(Time now) {
  std::set<std::string_view> busy;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (!worker.jobs.empty() && worker.offer.IsOnDemand()) busy.insert(worker.offer.allocation);
  }
  for (const auto& [id, worker] : cluster_.workers()) {
    if (worker.offer.idle_limit == Time{}) continue;
    std::optional<Time>& since = cluster_.worker(id).idle_since;
    if (!worker.jobs.empty() || worker.draining || busy.contains(worker.offer.allocation)) {
      since.reset();
      continue;
    }
    since = since.value_or(now);
    if (now < *since + worker.offer.idle_limit) continue;
    since.reset();
    Drain(id);
  }
}

void Scheduler::FailMisfits() {
  const auto is_staying = [](const auto& entry) {
    return entry.second.offer.embedded && entry.second.connected && !entry.second.draining &&
           !entry.second.set_aside;
  };
  if (std::ranges::none_of(cluster_.workers(), is_staying)) return;
  std::vector<JobIndex> misfits = placer_.Misfits();
  // Nobody should wait for hours of preparation to learn that the training cannot run here.
  for (const ExperimentIndex experiment : std::exchange(just_submitted_, {})) {
    for (const db::Claim& claim : graph_.experiments()[experiment].claims) {
      const Job& job = graph_.job(claim.job);
      if (job.state == State::kWaiting && !cluster_.CouldFit(graph_.settings(job.settings()))) {
        misfits.push_back(claim.job);
      }
    }
  }
  for (const JobIndex job : misfits) {
    graph_.EditHistory(job).failure =
        cluster_.ExplainMisfit(graph_.settings(graph_.job(job).settings()));
  }
  Settle();
}

std::optional<Time> Scheduler::NextDeadline() const {
  std::optional<Time> next;
  for (const auto& [id, worker] : cluster_.workers()) {
    next = std::min(
        {next.value_or(Time::max()), worker.lease_end, worker.resting_until.value_or(Time::max()),
         worker.idle_since ? *worker.idle_since + worker.offer.idle_limit : Time::max()});
  }
  return next;
}

void Scheduler::Settle() {
  for (bool changed = true; std::exchange(changed, false);) {
    graph_.Settle();
    for (const JobIndex job : graph_.TakeRefreshed()) {
      const auto failed_on = launch_failed_on_.find(job);
      placer_.Update(job, failed_on == launch_failed_on_.end() ? 0 : failed_on->second);
      if (graph_.job(job).state == State::kBlocked && RemakeLostParts(job)) changed = true;
    }
  }
}

Effects Scheduler::TakeEffects() { return {graph_.TakeChanges(), std::exchange(commands_, {})}; }

}  // namespace cairn::core

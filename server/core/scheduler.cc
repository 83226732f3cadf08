#include "server/core/scheduler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace cairn::core {

Scheduler::Scheduler(db::Snapshot snapshot, Policy policy, Time now)
    : policy_(std::move(policy)),
      graph_(snapshot, /*asleep=*/policy_.embedded),
      placer_(graph_, cluster_) {
  cluster_.set_now(now);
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
      cluster_.Edit(id, [&](Worker& worker) {
        worker.offer.embedded = place.embedded;
        for (size_t i = 0; i < std::min(place.gpus.size(), place.gpu_uuids.size()); ++i) {
          if (worker.offer.FindGpu(place.gpus[i]) != nullptr) continue;
          worker.offer.gpus.push_back({place.gpus[i], place.gpu_uuids[i]});
        }
      });
      Renew(id, now);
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
  const Worker& worker = cluster_.worker(id);
  if (offer.connection < worker.offer.connection) return 0;
  offer.name = worker.offer.name;
  commands_.push_back({Command::Type::kDropAcknowledgements, id});
  if (worker.draining) commands_.push_back({Command::Type::kDrain, id});
  cluster_.Edit(id, [&](Worker& joined) {
    joined.offer = std::move(offer);
    joined.connected = true;
    joined.draining = joined.draining || draining;
  });
  Renew(id, now);

  for (const AttemptKey& key : held) {
    const Attempt* attempt = Current(id, key);
    if (attempt == nullptr || attempt->stopping)
      commands_.push_back({Command::Type::kStop, id, key});
  }
  // An attempt that was sent to the worker, and that it does not hold, never arrived.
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
  if (cluster_.Find(worker) != nullptr) cluster_.Renew(worker, now + policy_.lease);
}

void Scheduler::NoteGpu(WorkerId id, const std::string& gpu, std::string unavailable) {
  if (cluster_.Find(id) == nullptr) return;
  cluster_.Edit(id, [&](Worker& worker) {
    const auto card = std::ranges::find(worker.offer.gpus, gpu, &Gpu::id);
    if (card != worker.offer.gpus.end()) card->unavailable = std::move(unavailable);
  });
}

void Scheduler::NoteStaged(WorkerId worker, std::set<uint64_t> fingerprints) {
  if (cluster_.Find(worker) != nullptr) cluster_.SetStaged(worker, std::move(fingerprints));
}

void Scheduler::Disconnect(WorkerId id, Time now) {
  if (cluster_.Find(id) == nullptr) return;
  cluster_.Edit(id, [&](Worker& worker) {
    worker.connected = false;
    // A closed connection most often means a dead worker, so do not wait as long as for silence.
    worker.lease_end = std::min(worker.lease_end, now + policy_.lease / 3);
  });
  if (cluster_.worker(id).jobs.empty()) cluster_.Remove(id);
}

void Scheduler::Drain(WorkerId id) {
  cluster_.Edit(id, [](Worker& worker) { worker.draining = true; });
  commands_.push_back({Command::Type::kDrain, id});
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

// While `cairn server` is down, a `cairn run` may serve the workspace, and the first server's
// workers may be unable to reach it. So they keep their attempts, unless this `cairn run` wants one
// of those jobs.
bool Scheduler::MayGiveUp(const Worker& worker) const {
  const auto is_wanted_here = [&](JobIndex job) { return graph_.job(job).runs_for.has_value(); };
  return policy_.reachable && (!policy_.embedded || worker.connected || worker.jobs.empty() ||
                               std::ranges::any_of(worker.jobs, is_wanted_here));
}

void Scheduler::Dispatch(Time now) {
  cluster_.set_now(now);
  MeetDeadlines(now);
  Settle();
  if (policy_.embedded) FailMisfits();
  placer_.Place([this](const Placement& placement) { Open(placement); });
  Settle();
  DrainIdle(now);
}

// Ends the leases and rests that are due. Cluster::Edit also marks each worker as changed, which
// makes DrainIdle look at one that has now been idle for long enough.
void Scheduler::MeetDeadlines(Time now) {
  std::vector<WorkerId> expired;
  for (const WorkerId id : cluster_.Due()) {
    cluster_.Edit(id, [&](Worker& worker) {
      if (worker.lease_end <= now && !MayGiveUp(worker)) worker.lease_end = now + policy_.lease;
      if (worker.lease_end <= now) expired.push_back(id);
      if (worker.resting_until && *worker.resting_until <= now) {
        worker.resting_until.reset();
        worker.set_aside = false;
      }
    });
  }
  for (const WorkerId id : expired) {
    Lose(id, cluster_.worker(id).connected ? "fell silent" : "went away");
  }
}

// The workers of one allocation leave together, since it is paid for whole until the last has gone.
void Scheduler::DrainIdle(Time now) {
  for (const std::vector<WorkerId>& allocation : cluster_.TakeChangedAllocations()) {
    const bool is_busy = std::ranges::any_of(
        allocation, [&](WorkerId id) { return !cluster_.worker(id).jobs.empty(); });
    for (const WorkerId id : allocation) {
      const Worker& worker = cluster_.worker(id);
      std::optional<Time> since;
      if (!is_busy && !worker.draining) since = worker.idle_since.value_or(now);
      if (since && now >= *since + worker.offer.idle_limit) {
        since.reset();
        Drain(id);
      }
      if (since == worker.idle_since) continue;
      cluster_.Edit(id, [&](Worker& edited) { edited.idle_since = since; });
    }
  }
}

// No other worker will come to a `cairn run`, so a job that its own worker cannot take fails at
// once.
void Scheduler::FailMisfits() {
  const auto is_staying = [](const auto& entry) {
    return entry.second.offer.embedded && entry.second.connected && !entry.second.draining &&
           !entry.second.set_aside;
  };
  if (std::ranges::none_of(cluster_.workers(), is_staying)) return;
  std::vector<JobIndex> misfits = placer_.Misfits();
  // Nobody should wait for hours of preparation to learn that the training cannot run here.
  for (const ExperimentIndex experiment : std::exchange(just_submitted_, {})) {
    for (const db::JobName& name : graph_.experiments()[experiment].names) {
      const Job& job = graph_.job(name.job);
      if (job.state == State::kWaiting && !cluster_.CouldEverFit(graph_.settings(job.settings()))) {
        misfits.push_back(name.job);
      }
    }
  }
  for (const JobIndex job : misfits) {
    graph_.EditHistory(job).failure =
        cluster_.ExplainMisfit(graph_.settings(graph_.job(job).settings()));
  }
  Settle();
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

// How a job's results are discarded, and how they come back from the store.
#include <algorithm>

#include "server/core/scheduler.h"

namespace cairn::core {

int Scheduler::RevisionOf(const Job& job) const {
  const auto found = policy_.revisions.find(graph_.text(job.kind));
  return found == policy_.revisions.end() ? 0 : found->second;
}

bool Scheduler::FollowsAnEdit(JobIndex index) const {
  const Job& job = graph_.job(index);
  const auto is_edited = [&](const Use& use) {
    return graph_.job(use.producer).history().superseded && graph_.IsOutdated(use);
  };
  return !job.history().finished.empty() && std::ranges::any_of(job.uses, is_edited) &&
         graph_.DoubtOf(job, RevisionOf(job)) != job.history().accepted;
}

void Scheduler::Discard(JobIndex job, bool superseded) {
  graph_.DiscardResults(job);
  db::JobHistory& history = graph_.EditHistory(job);
  history.discarded_through = history.last_attempt;
  history.superseded = superseded;
  if (const auto attempt = attempts_.find(job); attempt != attempts_.end()) Stop(attempt->second);
}

// Makes a result from the store the job's own. If an attempt is running, it ends at once, with the
// message `why`.
void Scheduler::Adopt(JobIndex index, StoredResult stored, std::string_view why) {
  const Job& job = graph_.job(index);
  if (job.running) {
    Attempt& attempt = attempts_.at(index);
    Stop(attempt);
    for (uint32_t node = 0; node < attempt.nodes.size(); ++node) {
      if (!attempt.nodes[node].ended)
        EndNode(attempt, node, {Outcome::kCancelled, std::string(why)});
    }
    CloseIfEnded(index);
  }
  // The store may know of a rerun that the database does not. What the database has, such as the
  // curves of a failed attempt, then belongs to an earlier run of the job.
  if (stored.discarded_through > job.history().discarded_through) graph_.DiscardResults(index);
  for (db::Output& output : stored.outputs) graph_.SetOutput(index, std::move(output));
  graph_.Record(db::AddPoints{index, std::move(stored.points), std::move(stored.step_unit)});
  stored.consumed.resize(job.uses.size());
  std::vector<uint64_t> fingerprints;
  for (std::string& digest : stored.consumed) {
    const auto use = static_cast<uint32_t>(fingerprints.size());
    fingerprints.push_back(db::Fingerprint(digest));
    graph_.Record(db::Consumed{index, stored.result_attempt, use, std::move(digest)});
  }
  graph_.SetConsumed(index, fingerprints);
  db::JobHistory& history = graph_.EditHistory(index);
  history.finished = std::move(stored.finished);
  history.last_attempt = std::max(history.last_attempt, stored.last_attempt);
  history.result_attempt = stored.result_attempt;
  history.discarded_through = stored.discarded_through;
  history.starts = std::max(history.starts, 1U);
  history.revision = stored.revision;
  history.mixed = stored.mixed;
  history.basis = stored.basis;
  history.sources = graph_.Intern(stored.sources);
  history.superseded = stored.superseded;
  history.accepted = stored.accepted;
}

bool Scheduler::HasSameUses(JobIndex job, const StoredResult& stored) const {
  uint64_t basis = 0;
  for (const Use& use : graph_.job(job).uses) {
    basis = basis * 31 + graph_.FingerprintOf(use.producer, use.output);
  }
  return basis == stored.basis;
}

std::vector<Target> Scheduler::Accept(std::vector<Acceptance> acceptances) {
  std::vector<Target> affected;
  for (Acceptance& acceptance : acceptances) {
    const JobIndex index = acceptance.target.job;
    const Job& job = graph_.job(index);
    const bool returns = acceptance.superseded && job.history().superseded &&
                         job.history().finished.empty() &&
                         (acceptance.is_named || HasSameUses(index, *acceptance.superseded));
    if (returns) {
      Revive(index);
      graph_.DiscardResults(index);
      Adopt(index, *std::move(acceptance.superseded), "the earlier result was accepted");
    }
    bool had_effect = returns;
    if (acceptance.is_named && (returns || !acceptance.superseded)) {
      const SourcesIndex sources = graph_.Intern(
          db::Unite(std::move(acceptance.sources), graph_.sources(job.history().sources)));
      const uint64_t doubt =
          job.history().finished.empty() ? 0 : graph_.DoubtOf(job, RevisionOf(job));
      if (sources != job.history().sources || (doubt != 0 && doubt != job.history().accepted)) {
        db::JobHistory& history = graph_.EditHistory(index);
        history.sources = sources;
        history.accepted = doubt;
        had_effect = true;
      }
    }
    if (had_effect) affected.push_back(acceptance.target);
  }
  Settle();
  return affected;
}

}  // namespace cairn::core

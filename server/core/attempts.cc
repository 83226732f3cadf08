// The life of an attempt, which is one run of a job. It opens when the job is placed, takes its
// workers' reports, and closes once all its nodes have ended. A node is the part of an attempt that
// runs on one worker. Most attempts have one, and a job with several is called a gang.
#include <algorithm>

#include "server/core/scheduler.h"

namespace cairn::core {
namespace {

using namespace std::chrono_literals;

// After a job that took less than this, others like it are sent to workers before those have room,
// so that no worker sits idle while a commit is made.
constexpr double kBriefSeconds = 0.02;
// Progress resets a job's counts of failures and of lost workers. A changed resume state counts as
// progress, although it may differ only in a time stamp. So that this cannot keep a failing job
// going for ever, there are only so many resets until the job publishes a new output.
constexpr uint32_t kMostCountResets = 20;
// A worker that is short of its own resources, such as file descriptors, gets no job for this long.
constexpr Time kRestWhenShort = 1s;

// Adds one node's ending to `total`, the ending of the whole attempt.
void Merge(db::Ending ending, db::Ending& total) {
  total.seconds = std::max(total.seconds, ending.seconds);
  total.cpu_seconds += ending.cpu_seconds;
  total.peak_memory_bytes = std::max(total.peak_memory_bytes, ending.peak_memory_bytes);
  if (ending.gpu_busy_seconds) {
    total.gpu_busy_seconds = total.gpu_busy_seconds.value_or(0) + *ending.gpu_busy_seconds;
  }
  if (ending.outcome == Outcome::kSucceeded) return;
  // Usually the first failure is the one to keep. But when one node dies, the others fail with a
  // plain error or hang, and they may report that long before the cause is known. The cause then
  // takes its place, since it decides what the next attempt gets.
  const bool explains_error =
      total.outcome == Outcome::kError &&
      (ending.outcome == Outcome::kWorkerLost || ending.outcome == Outcome::kPreempted ||
       ending.outcome == Outcome::kGpuFault || ending.outcome == Outcome::kOutOfMemory);
  const bool explains_hang =
      ending.outcome == Outcome::kGpuFault &&
      (total.outcome == Outcome::kSilent || total.outcome == Outcome::kStalled);
  if (total.outcome != Outcome::kNone && !explains_error && !explains_hang) return;
  total.outcome = ending.outcome;
  total.message = std::move(ending.message);
  total.failed_rank = ending.failed_rank;
}

}  // namespace

AttemptKey Scheduler::KeyOf(const Attempt& attempt) const {
  return {graph_.job(attempt.record.job).id, attempt.record.number};
}

bool Scheduler::IsDiscarded(const Attempt& attempt) const {
  return attempt.record.number <= graph_.job(attempt.record.job).history().discarded_through;
}

const Attempt* Scheduler::Current(WorkerId worker, const AttemptKey& key) const {
  const std::optional<JobIndex> job = graph_.FindJob(key.job);
  const auto found = job ? attempts_.find(*job) : attempts_.end();
  if (found == attempts_.end() || found->second.record.number != key.number) return nullptr;
  const auto node = std::ranges::find(found->second.nodes, worker, &Attempt::Node::worker);
  return node == found->second.nodes.end() || node->ended ? nullptr : &found->second;
}

void Scheduler::Open(const Placement& placement) {
  const Job& job = graph_.job(placement.job);
  db::JobHistory& history = graph_.EditHistory(placement.job);
  ++history.starts;
  Attempt& attempt = attempts_[placement.job];
  attempt.ahead = placement.ahead;
  attempt.started = cluster_.now();
  attempt.record = {.job = placement.job,
                    .number = ++history.last_attempt,
                    .length = job.next_length,
                    .settings = job.settings(),
                    .experiment = *job.runs_for};
  const Settings& needs = graph_.settings(job.settings());
  for (const Seat& seat : placement.seats) {
    const WorkerOffer& offer = cluster_.worker(seat.worker).offer;
    attempt.record.places.push_back({offer.instance, offer.name, offer.embedded, seat.gpus});
    for (const std::string& gpu : seat.gpus) {
      attempt.record.places.back().gpu_uuids.push_back(offer.FindGpu(gpu)->uuid);
    }
    attempt.nodes.push_back({.worker = seat.worker});
    cluster_.Occupy(seat.worker, placement.job, needs, seat.gpus);
  }
  for (const Use& use : job.uses) {
    attempt.consumed.push_back(graph_.FingerprintOf(use.producer, use.output));
  }
  uint64_t basis = 0;
  for (const uint64_t fingerprint : attempt.consumed) basis = basis * 31 + fingerprint;
  // The job may be about to resume from a state that was made from other outputs than it gets now.
  // That is better than starting a long job afresh unasked, but its result is marked, and shows as
  // stale.
  history.mixed = graph_.FingerprintOf(placement.job, db::kResumeName) != 0 &&
                  (history.mixed || (history.basis != 0 && history.basis != basis));
  history.basis = basis;
  // An attempt that inherits no resume state and no published part starts from nothing. So an edit
  // of the files that earlier attempts ran cannot make its result stale, and they are forgotten.
  const auto is_inherited = [&](const Job::Made& made) {
    const std::string& name = graph_.text(made.name);
    return name == db::kResumeName || db::IsPart(name);
  };
  if (history.finished.empty() && std::ranges::none_of(job.outputs(), is_inherited)) {
    history.sources = 0;
  }
  placer_.Charge(attempt.record.experiment, needs, +1);
  graph_.SetRunning(placement.job, true);
  graph_.Record(db::OpenAttempt{attempt.record});
  StartNodes(attempt);
}

// Node 0 goes first, as only its machine can find a free port for the others to meet at.
void Scheduler::StartNodes(Attempt& attempt) {
  const size_t count = attempt.master_port == 0 ? 1 : attempt.nodes.size();
  for (uint32_t index = 0; index < count && !attempt.stopping; ++index) {
    Attempt::Node& node = attempt.nodes[index];
    if (std::exchange(node.sent, true)) continue;
    commands_.push_back({Command::Type::kStart, node.worker, KeyOf(attempt), index});
  }
}

void Scheduler::Receive(WorkerId worker, Report report, Time now) {
  const std::optional<JobIndex> job = graph_.FindJob(report.key.job);
  const auto found = job ? attempts_.find(*job) : attempts_.end();
  Attempt::Node* node = nullptr;
  if (found != attempts_.end() && found->second.record.number == report.key.number) {
    std::vector<Attempt::Node>& nodes = found->second.nodes;
    const auto ours = std::ranges::find(nodes, worker, &Attempt::Node::worker);
    if (ours != nodes.end()) node = &*ours;
  }
  // A report on an attempt that is not the current one is only acknowledged, and if that attempt
  // still runs, it is stopped. The last report of a current node is acknowledged by CloseIfEnded.
  if (node == nullptr || !report.ending) {
    if (node == nullptr && !report.ending) {
      commands_.push_back({Command::Type::kStop, worker, report.key});
    }
    commands_.push_back({Command::Type::kAcknowledge, worker, report.key});
  } else {
    node->awaits_acknowledgement = true;
  }
  if (node == nullptr || node->ended) return;

  Attempt& attempt = found->second;
  const auto index = static_cast<uint32_t>(node - attempt.nodes.data());
  attempt.ahead = false;
  if (index == 0) TakeResultsSoFar(attempt, report);
  const Outcome outcome = report.ending ? report.ending->outcome : Outcome::kNone;
  if (outcome == Outcome::kNone || outcome == Outcome::kSucceeded || outcome == Outcome::kError) {
    NoteLaunch(worker, *job, now);
  }
  if (report.back_off) {
    cluster_.Edit(worker, [&](Worker& rested) {
      rested.resting_until = std::max(rested.resting_until.value_or(now), now + kRestWhenShort);
    });
  }
  cluster_.set_now(now);
  if (outcome == Outcome::kGpuFault)
    cluster_.NoteGpuFault(worker, report.faulty_gpus, attempt.started);
  if (outcome == Outcome::kSucceeded) {
    cluster_.NoteGpuSuccess(worker, attempt.record.places[index].gpus);
  }
  if (report.at_deadline) attempt.cut_span = cluster_.worker(worker).offer.span;
  if (report.lost) LoseOutput(report.lost->producer, report.lost->output);
  if (report.ending) {
    EndNode(attempt, index, *std::move(report.ending));
    CloseIfEnded(*job);
  }
  Settle();
}

// Only node 0 reports where the gang meets, and what the job has run, measured and made.
void Scheduler::TakeResultsSoFar(Attempt& attempt, Report& report) {
  if (report.master_port != 0) {
    attempt.master_address = std::move(report.master_address);
    attempt.master_port = report.master_port;
    StartNodes(attempt);
  }
  if (!report.sources.empty()) {
    const SourcesIndex sources = graph_.Intern(report.sources);
    if (std::exchange(attempt.record.sources, sources) != sources && !report.ending) {
      graph_.Record(db::UpdateAttempt{attempt.record});
    }
  }
  if (IsDiscarded(attempt)) return;
  if (!report.published.empty()) AddSources(attempt);
  const JobIndex job = attempt.record.job;
  if (!report.points.empty()) graph_.Record(db::AddPoints{job, std::move(report.points)});
  for (db::Output& output : report.published) {
    const uint64_t before = graph_.FingerprintOf(job, output.name);
    const bool is_progress =
        before == 0 || (output.name == db::kResumeName && before != db::Fingerprint(output.digest));
    if (before == 0) graph_.EditHistory(job).count_resets = 0;
    if (is_progress && !std::exchange(attempt.record.progressed, true)) {
      graph_.Record(db::UpdateAttempt{attempt.record});
    }
    // Progress clears the count of lost workers at once, and not only when the attempt ends. For as
    // long as the job is a suspect (Job::IsSuspect), no other suspect can use its worker.
    if (const db::JobHistory& history = graph_.job(job).history();
        is_progress && history.losses > 0 && history.count_resets < kMostCountResets) {
      ++graph_.EditHistory(job).count_resets;
      graph_.EditHistory(job).losses = 0;
    }
    output.attempt = attempt.record.number;
    graph_.SetOutput(job, std::move(output));
  }
  attempt.outputs = std::move(report.outputs);
}

// Adds the files that the attempt has run so far to those that the job's outputs were made with.
void Scheduler::AddSources(const Attempt& attempt) {
  const db::Attempt& record = attempt.record;
  const SourcesIndex before = graph_.job(record.job).history().sources;
  if (record.sources == 0 || record.sources == before) return;
  graph_.EditHistory(record.job).sources =
      graph_.Intern(db::Unite(graph_.sources(before), graph_.sources(record.sources)));
}

void Scheduler::Abandon(WorkerId worker, const AttemptKey& key, db::Ending ending) {
  if (Current(worker, key) == nullptr) return;
  const JobIndex job = *graph_.FindJob(key.job);
  Attempt& attempt = attempts_.at(job);
  const auto node = std::ranges::find(attempt.nodes, worker, &Attempt::Node::worker);
  EndNode(attempt, node - attempt.nodes.begin(), std::move(ending));
  CloseIfEnded(job);
  Settle();
}

void Scheduler::EndNode(Attempt& attempt, uint32_t node, db::Ending ending) {
  db::Attempt& record = attempt.record;
  attempt.nodes[node].ended = true;
  cluster_.Vacate(attempt.nodes[node].worker, record.job, graph_.settings(record.settings),
                  HeldGpus(record.places[node]));
  record.places[node].vacated = true;
  const bool failed = ending.outcome != Outcome::kSucceeded;
  Merge(std::move(ending), record.ending);
  if (attempt.nodes.size() > 1) graph_.Record(db::UpdateAttempt{record});
  if (failed) Stop(attempt);
}

void Scheduler::Stop(Attempt& attempt) {
  if (std::exchange(attempt.stopping, true)) return;
  for (uint32_t index = 0; index < attempt.nodes.size(); ++index) {
    const Attempt::Node& node = attempt.nodes[index];
    if (node.ended) continue;
    if (node.sent) {
      const bool preempted = attempt.record.ending.outcome == Outcome::kPreempted;
      commands_.push_back({preempted ? Command::Type::kPreempt : Command::Type::kStop, node.worker,
                           KeyOf(attempt)});
    } else {
      EndNode(attempt, index, {.outcome = Outcome::kCancelled});
    }
  }
}

void Scheduler::CloseIfEnded(JobIndex job) {
  const auto found = attempts_.find(job);
  Attempt& attempt = found->second;
  if (!std::ranges::all_of(attempt.nodes, &Attempt::Node::ended)) return;
  for (const Attempt::Node& node : attempt.nodes) {
    if (node.awaits_acknowledgement) {
      commands_.push_back({Command::Type::kAcknowledge, node.worker, KeyOf(attempt)});
    }
  }
  placer_.Charge(attempt.record.experiment, graph_.settings(attempt.record.settings), -1);
  graph_.SetRunning(job, false);
  Conclude(attempt);
  attempts_.erase(found);
}

void Scheduler::Conclude(Attempt& attempt) {
  db::Attempt& record = attempt.record;
  db::Ending& ending = record.ending;
  if (ending.outcome == Outcome::kNone) ending.outcome = Outcome::kSucceeded;
  placer_.NoteBrevity(record.experiment, record.settings,
                      ending.outcome == Outcome::kSucceeded && ending.seconds < kBriefSeconds);
  // An attempt that was handed back never started, so it leaves no record.
  if (ending.outcome == Outcome::kReturned && attempt.nodes.size() == 1) {
    db::JobHistory& history = graph_.EditHistory(record.job);
    --history.starts;
    // Its number is used again, so that users see attempts 1, 2, 3 without gaps. A message means
    // that the worker found a folder of that number in the store already, and then the number is
    // skipped.
    if (ending.message.empty() && !IsDiscarded(attempt)) --history.last_attempt;
    graph_.Record(db::EraseAttempt{record.job, record.number});
    return;
  }
  if (ending.outcome == Outcome::kReturned) ending.message = "a node could not be started in time";
  if (IsDiscarded(attempt)) {
    ending.outcome = Outcome::kCancelled;
    ending.message = "replaced by a rerun";
  }
  if (ending.outcome == Outcome::kPreempted && attempt.cut_span > Time{} && !record.progressed) {
    AskForMoreTime(attempt);
  }
  record.open = false;
  graph_.Record(db::UpdateAttempt{record});
  if (db::JobHistory& history = graph_.EditHistory(record.job);
      record.progressed && history.failures > 0 && history.count_resets < kMostCountResets) {
    ++history.count_resets;
    history.failures = 0;
  }
  if (ending.outcome == Outcome::kSucceeded) {
    Succeed(attempt);
  } else {
    JudgeFailure(attempt);
  }
}

void Scheduler::Succeed(Attempt& attempt) {
  const db::Attempt& record = attempt.record;
  for (db::Output& output : attempt.outputs) {
    output.attempt = record.number;
    graph_.SetOutput(record.job, std::move(output));
  }
  // Only a job with a length can be extended later, so no other needs its resume state any more.
  if (record.length == 0) graph_.RemoveOutput(record.job, db::kResumeName);
  graph_.SetConsumed(record.job, attempt.consumed);
  AddSources(attempt);
  const Job& job = graph_.job(record.job);
  db::JobHistory& history = graph_.EditHistory(record.job);
  if (history.finished.empty()) history.revision = RevisionOf(job);
  if (!job.HasFinished(record.length)) history.finished.push_back(record.length);
  history.result_attempt = record.number;
  history.failures = history.losses = 0;
}

}  // namespace cairn::core

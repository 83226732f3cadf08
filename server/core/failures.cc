// What follows an attempt that did not succeed: whether it spends a retry, and what the next gets.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "base/units.h"
#include "server/core/scheduler.h"

namespace cairn::core {
namespace {

constexpr int64_t kMostGrowth = 8;
// Losing a worker is rarely a job's fault, but one that exhausts its machine loses every worker.
constexpr uint32_t kMostLosses = 10;
// A gang most often hangs through no fault of its own, so it gets these retries unasked.
constexpr uint32_t kRetriesAfterAStall = 2;
constexpr uint32_t kMostStallDoublings = 3;
constexpr uint32_t kStrikesToSetAside = 3;
constexpr Time kSetAsideFor = std::chrono::minutes(10);

// The longest time that a job may ask for, in milliseconds, of a worker that lives for `span` in
// all.
int64_t MostOf(Time span) { return span.count() * 3 / 4; }

}  // namespace

// The limit doubles with each failure, so that a gang that was only slow gets through at a later
// try.
Time Scheduler::StallLimitOf(const db::Attempt& attempt) const {
  const Job& job = graph_.job(attempt.job);
  const Settings& needs = graph_.settings(attempt.settings);
  if (job.ranks == 1 || policy_.stall == Time{}) return {};
  // With `needs.silence`, node 0 stops the job itself, and this longer limit lets it do so first.
  // The limit is still needed, since node 0 may finish while the other nodes hang.
  if (needs.silence_ms > 0) return needs.nodes > 1 ? 2 * Time(needs.silence_ms) : Time{};
  return policy_.stall * (1 << std::min(job.history().failures, kMostStallDoublings));
}

void Scheduler::JudgeFailure(const Attempt& attempt) {
  const db::Ending& ending = attempt.record.ending;
  switch (ending.outcome) {
    case Outcome::kInputChanged:
      graph_.EditHistory(attempt.record.job).failure = ending.message;
      break;
    case Outcome::kWorkerLost:
    case Outcome::kGpuFault:
      CountLoss(attempt);
      break;
    case Outcome::kLaunchFailed:
      if (!TryElsewhere(attempt)) Fail(attempt);
      break;
    case Outcome::kError:
    case Outcome::kOutOfMemory:
    case Outcome::kOutOfTime:
    case Outcome::kSilent:
    case Outcome::kStalled:
      Fail(attempt);
      break;
    default:  // It was stopped from outside, and simply runs again.
      break;
  }
}

void Scheduler::Fail(const Attempt& attempt) {
  const db::Attempt& record = attempt.record;
  launch_failed_on_.erase(record.job);
  Grow(record.job, record.ending);
  db::JobHistory& history = graph_.EditHistory(record.job);
  history.losses = 0;
  const uint32_t retries =
      std::max(graph_.settings(graph_.job(record.job).requested).retries,
               record.ending.outcome == Outcome::kStalled ? kRetriesAfterAStall : 0);
  if (++history.failures > retries) {
    history.failure = record.ending.message.empty() ? "it failed" : record.ending.message;
  }
}

void Scheduler::CountLoss(const Attempt& attempt) {
  if (attempt.ahead || attempt.record.cancelled) return;
  db::JobHistory& history = graph_.EditHistory(attempt.record.job);
  if (++history.losses < kMostLosses) return;
  const db::Ending& ending = attempt.record.ending;
  history.failure = absl::StrCat(
      history.losses, " attempts in a row were lost (last: ", ending.message, "); ",
      ending.outcome == Outcome::kGpuFault
          ? "see `cairn worker list` for the cards, and then"
          : "if the job exhausts its machine's or allocation's memory, set or raise needs.mem, and "
            "otherwise",
      " `cairn retry` it");
}

// Doubles the limit that was hit, up to a multiple of what was asked and to what a worker has.
void Scheduler::Grow(JobIndex index, const db::Ending& ending) {
  const Job& job = graph_.job(index);
  Settings grown = graph_.settings(job.settings());
  if (ending.outcome == Outcome::kOutOfTime) {
    grown.time_ms = GrownTimeMs(job);
  } else if (ending.outcome == Outcome::kOutOfMemory) {
    grown.memory_bytes = GrownMemory(job, ending.peak_memory_bytes);
  } else {
    return;
  }
  db::JobHistory& history = graph_.EditHistory(index);
  history.grown_from = job.requested;
  history.grown_to = graph_.Intern(grown);
}

int64_t Scheduler::GrownTimeMs(const Job& job) const {
  const int64_t had_ms = graph_.settings(job.settings()).time_ms;
  int64_t longest_ms = cluster_.workers().empty() ? INT64_MAX : had_ms;
  for (const auto& [id, worker] : cluster_.workers()) {
    longest_ms =
        std::max(longest_ms, worker.offer.span > Time{} ? MostOf(worker.offer.span) : INT64_MAX);
  }
  return std::min({2 * had_ms, kMostGrowth * graph_.settings(job.requested).time_ms, longest_ms});
}

// If the job asked for no memory, it was the kernel or Slurm that killed it, and it gets twice its
// peak. That is only a guess, so the memory is set aside for the job but does not limit it.
int64_t Scheduler::GrownMemory(const Job& job, int64_t peak_bytes) const {
  const Settings& had = graph_.settings(job.settings());
  std::vector<int64_t> sizes;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (worker.offer.IsOnDemand()) {
      sizes.insert(sizes.end(), had.nodes, INT64_MAX);
    } else if (cluster_.CouldEverFit(worker, had)) {
      sizes.push_back(worker.offer.memory_bytes);
    }
  }
  if (sizes.size() < had.nodes) return had.memory_bytes;
  std::ranges::sort(sizes, std::greater());
  const int64_t asked = graph_.settings(job.requested).memory_bytes;
  const int64_t wanted = asked == 0 ? std::max(had.memory_bytes, 2 * peak_bytes)
                                    : std::min(2 * had.memory_bytes, kMostGrowth * asked);
  return std::min(wanted, sizes[had.nodes - 1]);
}

// Being stopped at a worker's deadline costs no retry, so a job that saves nothing in that time
// would start again for ever. Its next worker must therefore have more time left. Once it has had
// most of a worker's whole time, the attempt counts as a failure.
void Scheduler::AskForMoreTime(Attempt& attempt) {
  db::Attempt& record = attempt.record;
  const Job& job = graph_.job(record.job);
  Settings grown = graph_.settings(job.settings());
  const int64_t had_ms =
      std::max<int64_t>(std::llround(record.ending.seconds * 1000), grown.min_time_ms);
  const int64_t most_ms = MostOf(attempt.cut_span);
  if (had_ms >= most_ms) {
    record.ending.outcome = Outcome::kOutOfTime;
    record.ending.message = absl::StrCat(
        "out of time: its allocation ended after ", FormatSeconds(record.ending.seconds),
        ", before it had finished or saved any state; ask for longer allocations");
    return;
  }
  grown.min_time_ms = std::min(2 * had_ms, most_ms);
  db::JobHistory& history = graph_.EditHistory(record.job);
  history.grown_from = job.requested;
  history.grown_to = graph_.Intern(grown);
}

// A job that would not start gets one free try on another worker, which shows whose fault it was.
bool Scheduler::TryElsewhere(const Attempt& attempt) {
  const db::Attempt& record = attempt.record;
  const size_t node =
      record.ending.failed_rank * attempt.nodes.size() / graph_.job(record.job).ranks;
  const WorkerId suspect = attempt.nodes[std::min(node, attempt.nodes.size() - 1)].worker;
  return cluster_.CouldFit(graph_.settings(record.settings), suspect) &&
         launch_failed_on_.emplace(record.job, suspect).second;
}

// The job has started on `worker`. If it would not start on another worker before, that one gets a
// strike, and after a few strikes it is set aside for a while.
void Scheduler::NoteLaunch(WorkerId worker, JobIndex job, Time now) {
  if (cluster_.worker(worker).strikes > 0) {
    cluster_.Edit(worker, [](Worker& proven) { proven.strikes = 0; });
  }
  // One node of a gang starting says nothing of the node that did not.
  const auto failed_on = launch_failed_on_.find(job);
  if (failed_on == launch_failed_on_.end() || attempts_.at(job).nodes.size() > 1) return;
  const WorkerId other = failed_on->second;
  launch_failed_on_.erase(failed_on);
  if (other == worker || cluster_.Find(other) == nullptr) return;
  cluster_.Edit(other, [&](Worker& suspect) {
    if (++suspect.strikes < kStrikesToSetAside) return;
    suspect.set_aside = true;
    suspect.resting_until = now + kSetAsideFor;
  });
}

}  // namespace cairn::core

#include "worker/agent/cluster/sentinel_watch.h"

#include "absl/strings/str_cat.h"
#include "worker/agent/common/ending.h"

namespace cairn::worker {
namespace {

using namespace std::chrono_literals;

// A sentinel that has not echoed after this long counts as ended.
constexpr auto kPatienceWithSentinel = 10min;
// A notice can end a sentinel while it starts, so one failure does not show that none can start.
constexpr int kSentinelStarts = 2;

}  // namespace

SentinelWatch::SentinelWatch(const v1::Assignment& job, fs::path mark, const Options& options,
                             std::atomic<bool>& allocation_is_ending, AwaitStop await_stop)
    : job_(job),
      options_(options),
      allocation_is_ending_(allocation_is_ending),
      await_stop_(std::move(await_stop)),
      sentinel_(job, std::move(mark)) {}

std::optional<v1::Ending> SentinelWatch::Advance() {
  const absl::Status status = sentinel_.Advance();
  // When an allocation ends, the sentinel may hear of it before the worker does.
  if (status.ok() || await_stop_(1s)) return std::nullopt;
  if (++failed_starts_ < kSentinelStarts) return std::nullopt;
  return EndingIfAllocationEnds().value_or(MakeEnding(
      v1::OUTCOME_ERROR,
      absl::StrCat("its worker could not start the step that listens for Slurm's signals (",
                   status.message(), "); start the worker with srun, so that it needs none")));
}

std::optional<v1::Ending> SentinelWatch::EndingIfSignalled() {
  if (!is_in_place() || StillEchoes()) return std::nullopt;
  // The job may have ended the sentinel itself, and would then do so in every attempt. The server
  // limits how many attempts in a row may be lost, and sets no such limit on preemptions.
  return EndingIfAllocationEnds().value_or(MakeEnding(
      v1::OUTCOME_WORKER_LOST,
      "the step cairn-sentinel was signalled or killed, so the job's own steps may have been cut "
      "short; if the job does that itself, with scancel or by killing every srun, have it signal "
      "only its own step, or start the worker with srun, so that it needs no sentinel"));
}

bool SentinelWatch::StillEchoes() {
  using std::chrono::steady_clock;
  sentinel_.Ask();
  for (const auto deadline = steady_clock::now() + kPatienceWithSentinel;
       steady_clock::now() < deadline;) {
    const absl::StatusOr<bool> has_echoed = sentinel_.AwaitEcho(1s);
    if (!has_echoed.ok()) return false;
    if (*has_echoed) return true;
    if (await_stop_(0s)) return false;
  }
  return false;
}

// Returns an ending if a stop or the end of the allocation explains why the sentinel has gone.
std::optional<v1::Ending> SentinelWatch::EndingIfAllocationEnds() {
  if (std::optional<v1::Ending> stop = await_stop_(0s)) return stop;
  v1::Ending ending;
  if (IsBeingPreempted(job_)) {
    ending = MakeEnding(v1::OUTCOME_PREEMPTED, "Slurm preempted its allocation");
  } else if (options_.seconds_left && IsLateInAllocation()) {
    ending = MakeEnding(v1::OUTCOME_PREEMPTED, "its allocation was signalled near its end");
    // The server limits how often a job that saves nothing may meet a deadline.
    ending.set_at_deadline(true);
  } else {
    return std::nullopt;
  }
  // `cairn run` has no later worker to leave its jobs to, and would wait for one for ever.
  if (!options_.embedded) allocation_is_ending_ = true;
  return ending;
}

}  // namespace cairn::worker

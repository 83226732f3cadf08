// `cairn status`, and the watch that follows jobs until they have come to rest.
#include "base/status.h"

#include <set>

#include "server/service/calls/calls.h"
#include "server/service/calls/find_edits.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"
#include "server/service/notify/wording.h"

namespace cairn::server {
namespace {

using namespace std::chrono_literals;
using core::State;

constexpr int kMostRunningShown = 50;

void AddNotes(const Ledger& ledger, v1::GetStatusResponse& reply) {
  for (const std::string& unsent : notify::DescribeUnsent(ledger.db)) reply.add_notes(unsent);
  for (const auto& [job, attempt] : ledger.scheduler.attempts()) {
    if (!ledger.graph().job(job).names.empty() || attempt.stopping || reply.notes_size() >= 10)
      continue;
    reply.add_notes(
        absl::StrCat("job ", ShortName(ledger, job),
                     " of an earlier submission is still running; `cairn cancel` takes its id"));
  }
}

// The counts alone do not tell: a name that was cancelled may stand for a job that goes on for
// another experiment, and what waits for that job then goes on too.
bool IsSettled(const Ledger& ledger, const Selection& selection) {
  const core::Graph& graph = ledger.graph();
  uint64_t pending = selection.jobs.size();
  for (const core::ExperimentIndex index : selection.experiments) {
    const core::Experiment& experiment = graph.experiments()[index];
    const core::StateCounts& counts = experiment.counts;
    if (counts[State::kRunning] > 0 || (counts[State::kReady] > 0 && !experiment.asleep))
      return false;
    pending += counts[State::kReady] + counts[State::kWaiting];
  }
  if (pending == 0) return true;
  std::vector<core::JobIndex> unfinished;
  selection.ForEach(graph, [&](const Named& named) {
    const State state = StateOf(ledger, named);
    if (state == State::kWaiting || state == State::kReady || state == State::kRunning) {
      unfinished.push_back(named.job);
    }
  });
  return !graph.AnyCanProgress(std::move(unfinished));
}

// A job that was sent to its worker early has not started, and may yet be handed back.
bool WaitsAtItsWorker(const Ledger& ledger, core::JobIndex job) {
  const auto attempt = ledger.scheduler.attempts().find(job);
  return attempt != ledger.scheduler.attempts().end() && attempt->second.ahead;
}

// Why nothing runs although something is ready, unless it is only waiting for its turn.
std::string WhyStuck(const Ledger& ledger, const Selection& selection) {
  const core::Graph& graph = ledger.graph();
  std::set<core::SettingsIndex> seen;
  std::string reason;
  bool some_fit = false;
  selection.ForEach(graph, [&](const Named& named) {
    const core::SettingsIndex settings = graph.job(named.job).settings();
    if (some_fit || graph.job(named.job).state != State::kReady ||
        StateOf(ledger, named) == State::kDone || !seen.insert(settings).second) {
      return;
    }
    some_fit = ledger.scheduler.cluster().CouldFit(graph.settings(settings));
    if (some_fit || !reason.empty()) return;
    reason = absl::StrCat(ShortName(ledger, named.job), ": ",
                          ledger.scheduler.cluster().ExplainMisfit(graph.settings(settings)));
  });
  return some_fit ? "" : reason;
}

void Describe(const Ledger& ledger, const Selection& selection,
              const std::vector<core::NameRef>& changed, v1::WatchResponse& reply) {
  const core::Graph& graph = ledger.graph();
  const Summarizer summarize(ledger);
  const core::StateCounts counts = CountStates(ledger, selection);
  AddCounts(counts, *reply.mutable_counts());
  std::set<core::NameRef> seen;
  for (const core::NameRef ref : changed) {
    // It may have been submitted anew since.
    if (ref.experiment >= graph.experiments().size() ||
        ref.position >= graph.experiments()[ref.experiment].names.size() ||
        !selection.Contains(ref) || !seen.insert(ref).second) {
      continue;
    }
    if (graph.state(ref) == State::kRunning && WaitsAtItsWorker(ledger, graph.name(ref).job))
      continue;
    v1::JobSummary& summary = *reply.add_changed() = summarize(Named::Of(graph, ref));
    if (summary.state() == v1::JOB_STATE_RUNNING) continue;
    if (const auto attempt = ledger.db.LastAttempt(graph.name(ref).job)) {
      summary.set_seconds(attempt->ending.seconds);
    }
  }
  for (const auto& [job, attempt] : ledger.scheduler.attempts()) {
    if (reply.running_size() == kMostRunningShown) break;
    if (attempt.ahead) continue;
    for (const core::NameRef ref : graph.job(job).names) {
      if (!selection.Contains(ref) || graph.state(ref) != State::kRunning) continue;
      *reply.add_running() = summarize(Named::Of(graph, ref));
      break;
    }
  }
  reply.set_settled(IsSettled(ledger, selection));
  reply.set_alarm(ledger.alarm);
  if (counts[State::kRunning] == 0 && !reply.settled())
    reply.set_stuck(WhyStuck(ledger, selection));
}

// While the database cannot be written, no job can be seen to end, and a watch would wait for ever.
// This tells when the alarm has lasted long enough to give up.
class AlarmClock {
 public:
  bool HasLasted(bool is_on) {
    if (!is_on) return false;
    const auto now = std::chrono::steady_clock::now();
    // The alarm comes and goes if other programs free room and take it again.
    if (now - std::exchange(last_heard_, now) > 5s) first_heard_ = now;
    return now - first_heard_ > 8s;
  }

 private:
  std::chrono::steady_clock::time_point first_heard_;
  std::chrono::steady_clock::time_point last_heard_;
};

}  // namespace

absl::Status GetStatus(Engine& engine, const v1::GetStatusRequest& request,
                       Replies<v1::GetStatusResponse> replies) {
  // Full pieces wait in their encoded form, which takes a quarter of the memory.
  std::deque<std::string> full_pieces;
  v1::GetStatusResponse piece;
  const Edits edits = request.summary() ? Edits() : FindEdits(engine, request.targets());
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Selection selection, Select(ledger, request.targets()));
    AddCounts(CountStates(ledger, selection), *piece.mutable_counts());
    piece.set_alarm(ledger.alarm);
    AddNotes(ledger, piece);
    if (request.summary()) return absl::OkStatus();
    const Summarizer summarize(ledger, edits);
    uint64_t matches = 0;
    selection.ForEach(ledger.graph(), [&](const Named& named) {
      const int state = static_cast<int>(StateOf(ledger, named));
      if (!request.states().empty() && std::ranges::count(request.states(), state) == 0) return;
      if (++matches <= request.offset()) return;
      if (request.limit() > 0 && matches - request.offset() > request.limit()) return;
      if (piece.jobs_size() == kJobsPerReply) {
        full_pieces.push_back(piece.SerializeAsString());
        piece.Clear();
      }
      v1::JobSummary& summary = *piece.add_jobs() = summarize(named);
      if (request.with_values()) AddValues(ledger, named, summary);
    });
    return absl::OkStatus();
  }));
  // Whoever sees a job as done may look under results/ next.
  engine.derived_files().Flush();
  for (v1::GetStatusResponse full; !full_pieces.empty(); full_pieces.pop_front()) {
    if (!full.ParseFromString(full_pieces.front())) {
      return absl::InternalError("a job's summary is not valid text");
    }
    if (!replies.send(full)) return absl::OkStatus();
  }
  replies.send(piece);
  return absl::OkStatus();
}

absl::Status Watch(Engine& engine, const v1::WatchRequest& request,
                   Replies<v1::WatchResponse> replies) {
  Engine::Subscription subscription(engine);
  std::string last_sent = "nothing yet";
  AlarmClock alarm;
  while (!replies.cancelled()) {
    v1::WatchResponse reply;
    CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
      CAIRN_ASSIGN_OR_RETURN(const Selection selection, Select(ledger, request.targets()));
      Describe(ledger, selection, subscription.TakeChanged(), reply);
      return absl::OkStatus();
    }));
    if (reply.settled()) engine.derived_files().Flush();
    if (std::exchange(last_sent, reply.SerializeAsString()) != last_sent) replies.send(reply);
    if (reply.settled()) return absl::OkStatus();
    if (engine.shutting_down()) return absl::UnavailableError("the server is shutting down");
    if (alarm.HasLasted(!reply.alarm().empty())) {
      return absl::ResourceExhaustedError(absl::StrCat(
          reply.alarm(), ". The jobs go on once there is room, and `cairn wait` watches again"));
    }
    // Running times move on without any event.
    subscription.Wait(100ms, reply.running().empty() && reply.alarm().empty() ? 5s : 1s);
  }
  return absl::CancelledError();
}

}  // namespace cairn::server

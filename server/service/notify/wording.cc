#include "server/service/notify/wording.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/display.h"
#include "base/shell_word.h"
#include "base/text.h"
#include "base/units.h"
#include "server/service/ledger/summaries.h"
#include "server/service/notify/settings.h"
#include "storage/db/outbox.h"
#include "storage/files/random_hex.h"

namespace cairn::notify {
namespace {

using core::State;
using Lines = std::vector<std::string>;

constexpr size_t kMostListed = 5;
constexpr size_t kMostJobsWithValues = 10;
constexpr size_t kMostValuesOfAJob = 6;
constexpr size_t kJobsSearchedForValues = 500;
constexpr size_t kFailuresCompared = 10'000;
constexpr size_t kLongestText = 300;

// Users' text as part of one line.
std::string Brief(std::string_view text) {
  return Printable(text.substr(0, kLongestText)) + (text.size() > kLongestText ? "…" : "");
}

std::string CountedJobs(uint64_t count) {
  return absl::StrCat(count, count == 1 ? " job" : " jobs");
}

const std::string& NameOf(const Ledger& ledger, core::ExperimentIndex experiment) {
  return ledger.graph().experiments()[experiment].record.name;
}

// These two give what to type after a verb. A job may have the name of its experiment.
std::string ExperimentWord(const Ledger& ledger, core::ExperimentIndex experiment) {
  return ShellWord(NameOf(ledger, experiment) + "/");
}

std::string JobWord(const Ledger& ledger, core::ExperimentIndex experiment, core::JobIndex index) {
  const core::Job& job = ledger.graph().job(index);
  const auto* ref = std::ranges::find(job.names, experiment, &core::NameRef::experiment);
  const std::string name = ref == job.names.end() ? "" : ledger.graph().name(*ref).text;
  // A name that would be cut short, or shown with escapes, could not be typed back.
  if (name.empty() || Brief(name) != name) return job.id.ToHex().substr(0, 12);
  return ShellWord(NameOf(ledger, experiment) + "/" + name);
}

std::string DescribeStates(const core::StateCounts& counts) {
  Lines parts;
  for (const State state : {State::kFailed, State::kBlocked, State::kCancelled, State::kHeld,
                            State::kDone, State::kRunning, State::kReady, State::kWaiting}) {
    if (counts[state] == 0) continue;
    parts.push_back(absl::StrCat(counts[state], " ", server::StateText(state)));
  }
  return absl::StrJoin(parts, ", ");
}

// Gathers a message's paragraphs.
class Draft {
 public:
  Draft(const Workspace& workspace, std::string_view event, const std::string& experiment,
        std::string_view subject)
      : workspace_(workspace),
        message_{.id = RandomHex(16),
                 .event = std::string(event),
                 .experiment = Printable(experiment),
                 .subject = Printable(subject)} {}

  // Adds nothing if there are no lines.
  void Add(std::string_view heading, const Lines& lines) {
    if (lines.empty()) return;
    absl::StrAppend(&message_.body, heading, ":\n  ", absl::StrJoin(lines, "\n  "), "\n\n");
  }

  // A message may arrive late, and one chat may serve several workspaces.
  Message Finish() && {
    const absl::Time now = absl::Now();
    message_.unix_seconds = absl::ToDoubleSeconds(now - absl::UnixEpoch());
    absl::StrAppend(
        &message_.body,
        Printable(absl::StrCat(workspace_.root().native(), " on ", HostName(), ", ",
                               absl::FormatTime("%Y-%m-%d %H:%M %Z", now, absl::LocalTimeZone()))),
        "\n");
    return std::move(message_);
  }

 private:
  const Workspace& workspace_;
  Message message_;
};

// An exception's text, or a program's name, may quote a secret from the job's parameters or its
// environment. So only the causes that are all in cairn's own words leave the workspace.
std::string PublicCause(std::string_view failure) {
  if (failure.starts_with("rank "))
    failure.remove_prefix(std::min(failure.find(": ") + 2, failure.size()));
  for (const std::string_view own :
       {"exit status ", "killed by signal ", "out of memory: it ", "out of time: it",
        "stalled: no rank ", "no progress: it ", "no worker ", "it ended without "}) {
    if (failure.starts_with(own)) return Brief(failure);
  }
  return "an error, which `cairn info` shows";
}

// A sweep fails by the thousand for one reason, so each cause is listed once, with its first job.
// Gives the job that failed first in the experiment's order.
core::JobIndex AddFailures(const Ledger& ledger, const core::Experiment& experiment, Draft& draft) {
  struct Cause {
    std::string_view text;
    const db::JobName* first;
    uint64_t count;
  };
  std::vector<Cause> causes;
  uint64_t listed = 0;
  for (size_t i = 0, seen = 0; i < experiment.states.size() && seen < kFailuresCompared; ++i) {
    if (experiment.states[i] != State::kFailed) continue;
    ++seen;
    const std::string_view failure = ledger.graph().job(experiment.names[i].job).history().failure;
    const std::string_view text = failure.substr(0, failure.find('\n'));
    if (const auto known = std::ranges::find(causes, text, &Cause::text); known != causes.end()) {
      ++known->count;
    } else if (causes.size() < kMostListed) {
      causes.push_back({text, &experiment.names[i], 1});
    } else {
      continue;
    }
    ++listed;
  }
  Lines lines;
  lines.reserve(causes.size() + 1);
  for (const Cause& cause : causes) {
    lines.push_back(
        absl::StrCat(Brief(cause.first->text),
                     cause.count > 1 ? absl::StrCat(" and ", cause.count - 1, " more") : "", ": ",
                     PublicCause(cause.text)));
  }
  if (const uint64_t left = experiment.counts[State::kFailed] - listed; left > 0) {
    lines.push_back(absl::StrCat("and ", left, " more"));
  }
  draft.Add("Failed", lines);
  return causes[0].first->job;
}

// Lists and maps are too long for a message.
std::string DescribeScalars(const Ledger& ledger, const db::JobName& name) {
  Lines parts;
  for (const db::Output& output : ledger.db.Outputs(name.job)) {
    if (!output.path.empty() || !server::IsAtLength(output, name.length) ||
        output.json.find_first_of("[{") == 0 || parts.size() == kMostValuesOfAJob) {
      continue;
    }
    const std::optional<double> number = ParseFloat(output.json);
    const bool is_fraction = number && output.json.find_first_of(".eE") != std::string::npos;
    parts.push_back(absl::StrCat(spec::NameWithoutLength(output.name), " ",
                                 is_fraction ? FormatNumber(*number) : output.json.substr(0, 80)));
  }
  return Brief(absl::StrJoin(parts, ", "));
}

// What comes last in a file is usually what it was written for. Returns whether there are any.
bool AddLastValues(const Ledger& ledger, const core::Experiment& experiment, Draft& draft) {
  std::vector<std::pair<const db::JobName*, std::string>> found;
  size_t left = experiment.names.size();
  const size_t least = left - std::min(left, kJobsSearchedForValues);
  while (left > least && found.size() <= kMostJobsWithValues) {
    const db::JobName& name = experiment.names[--left];
    if (experiment.states[left] != State::kDone) continue;
    if (std::string values = DescribeScalars(ledger, name); !values.empty()) {
      found.emplace_back(&name, std::move(values));
    }
  }
  if (found.empty()) return false;
  const bool is_whole = left == 0 && found.size() <= kMostJobsWithValues;
  if (found.size() > kMostJobsWithValues) found.pop_back();
  const server::Edits no_edits;
  const server::Summarizer summarizer(ledger, no_edits);
  Lines lines;
  for (const auto& [name, values] : std::views::reverse(found)) {
    lines.push_back(absl::StrCat(Brief(name->text), ": ", values,
                                 summarizer.IsStale(name->job) ? " (stale)" : ""));
  }
  draft.Add(is_whole ? "Values" : "The last values", lines);
  return true;
}

}  // namespace

Message EndMessage(const Ledger& ledger, core::ExperimentIndex index, double seconds) {
  const core::Experiment& experiment = ledger.graph().experiments()[index];
  const core::StateCounts& counts = experiment.counts;
  const std::string& name = experiment.record.name;
  const std::string word = ExperimentWord(ledger, index);
  const bool failed = counts[State::kFailed] > 0;
  const bool is_done = counts[State::kDone] == experiment.names.size();
  Draft draft(ledger.store.workspace(), failed ? kFailed : kEnded, name,
              absl::StrCat(name,
                           failed    ? " has failed"
                           : is_done ? " is done"
                                     : " has stopped",
                           " after ", FormatSeconds(seconds), ": ",
                           is_done ? CountedJobs(counts[State::kDone]) : DescribeStates(counts)));
  Lines next;
  if (failed) {
    next = {"cairn info " + JobWord(ledger, index, AddFailures(ledger, experiment, draft)),
            "cairn retry " + word};
  }
  if (counts[State::kHeld] > 0) next.push_back("cairn release " + word);
  if (AddLastValues(ledger, experiment, draft)) next.push_back("cairn status --values " + word);
  if (next.empty()) next.push_back("cairn status " + word);
  draft.Add("Next", next);
  return std::move(draft).Finish();
}

Message FailingMessage(const Ledger& ledger, core::ExperimentIndex index) {
  const core::Experiment& experiment = ledger.graph().experiments()[index];
  const std::string& name = experiment.record.name;
  Draft draft(ledger.store.workspace(), kFailing, name,
              absl::StrCat(name, " goes on after a failure: ", DescribeStates(experiment.counts)));
  const core::JobIndex first = AddFailures(ledger, experiment, draft);
  draft.Add("Next", {"cairn info " + JobWord(ledger, index, first),
                     "cairn status --state failed " + ExperimentWord(ledger, index)});
  return std::move(draft).Finish();
}

Message WaitingMessage(const Ledger& ledger, core::ExperimentIndex experiment,
                       const std::vector<core::Placer::Backlog>& backlogs, double seconds) {
  const core::Cluster& cluster = ledger.scheduler.cluster();
  uint64_t jobs = 0;
  Lines lines;
  for (const core::Placer::Backlog& backlog : backlogs) {
    jobs += backlog.count;
    if (lines.size() == kMostListed) continue;
    const spec::Settings& needs = ledger.graph().settings(backlog.settings);
    lines.push_back(absl::StrCat(
        Brief(server::DisplayName(ledger, backlog.first)),
        backlog.count > 1 ? absl::StrCat(" and ", backlog.count - 1, " more") : "", ": ",
        Brief(cluster.CouldFit(needs)
                  ? "nothing runs, yet no worker has " + spec::DescribeResources(needs) + " free"
                  : cluster.ExplainMisfit(needs))));
  }
  const std::string& name = NameOf(ledger, experiment);
  Draft draft(ledger.store.workspace(), kStalled, name,
              absl::StrCat(name, " has stalled: no worker has taken ", CountedJobs(jobs), " for ",
                           FormatSeconds(seconds)));
  draft.Add("Ready", lines);
  draft.Add("Next",
            {"cairn why " + JobWord(ledger, experiment, backlogs[0].first), "cairn worker list"});
  return std::move(draft).Finish();
}

Message IdleGpuMessage(const Ledger& ledger, core::ExperimentIndex experiment,
                       const std::vector<core::JobIndex>& jobs) {
  const std::string& name = NameOf(ledger, experiment);
  Draft draft(
      ledger.store.workspace(), kStalled, name,
      absl::StrCat(name, " may have stalled: a GPU sits idle in ", CountedJobs(jobs.size())));
  Lines lines;
  for (const core::JobIndex job : jobs | std::views::take(kMostListed)) {
    const double seconds =
        std::ranges::max(std::views::values(ledger.live.at(job).idle_gpu_seconds));
    lines.push_back(absl::StrCat(Brief(server::ShortName(ledger, job)), ": for at least ",
                                 FormatSeconds(seconds)));
  }
  if (jobs.size() > kMostListed) {
    lines.push_back(absl::StrCat("and ", jobs.size() - kMostListed, " more"));
  }
  draft.Add("Idle", lines);
  const std::string word = JobWord(ledger, experiment, jobs[0]);
  draft.Add("Next", {"cairn logs -n 20 " + word, "cairn cancel " + word});
  return std::move(draft).Finish();
}

Message StalledGangMessage(const Ledger& ledger, const db::Attempt& attempt) {
  const std::string& name = NameOf(ledger, attempt.experiment);
  Draft draft(ledger.store.workspace(), kStalled, name,
              name + " has stalled: a gang made no progress, and is tried again");
  draft.Add("Stopped", {absl::StrCat(Brief(server::ShortName(ledger, attempt.job)), ": ",
                                     Brief(attempt.ending.message))});
  draft.Add("Next", {absl::StrCat("cairn logs -n 20 --attempt ", attempt.number, " ",
                                  JobWord(ledger, attempt.experiment, attempt.job))});
  return std::move(draft).Finish();
}

Message AlarmMessage(const Workspace& workspace, const std::string& alarm) {
  Draft draft(workspace, kStalled, "", "The workspace has stalled: its database cannot be written");
  draft.Add("Cause", {Printable(alarm)});
  draft.Add("Next", {"cairn doctor", "cairn gc"});
  return std::move(draft).Finish();
}

Message TestMessage(const Workspace& workspace) {
  return Draft(workspace, "test", "", "This is a test of cairn's notifications").Finish();
}

std::vector<std::string> DescribeUnsent(db::Database& database) {
  Lines sentences;
  for (const db::OutboxProblem& entry : db::ReadOutboxProblems(database)) {
    sentences.push_back(absl::StrCat(
        entry.messages, entry.messages == 1 ? " message" : " messages", " could not be sent by ",
        entry.channel, " yet: ", entry.problem, "; `cairn notify test` tries your settings"));
  }
  return sentences;
}

}  // namespace cairn::notify

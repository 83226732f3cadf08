// The verbs run, submit and wait.
#include <algorithm>
#include <chrono>
#include <utility>

#include "base/display.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "base/units.h"
#include "client/cli/console/json.h"
#include "client/cli/console/monitor.h"
#include "client/cli/console/signals.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/flags.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"
#include "client/experiment/experiment_file.h"
#include "worker/agent/launch/prepare.h"

namespace cairn::cli {
namespace {

using experiment::ExperimentFile;

constexpr uint64_t kJobsSearchedForValues = 20'000;
constexpr int kResultsShown = 40;

absl::StatusOr<v1::SubmitResponse> Send(Session& session, const ExperimentFile& file) {
  // If the server is that of another `cairn run`, our jobs must not get that one's PATH.
  std::vector<std::string> environment;
  CAIRN_RETURN_IF_ERROR(session.client().ListExperiments().status());
  if (session.shares_a_run()) environment = worker::InheritedEnvironment();
  return session.client().Submit([&](const auto& take) { return file.Expand(take); }, environment);
}

// The slash says that the experiment is meant, since a job may have the same name.
std::string TargetOf(const ExperimentFile& file) { return file.name() + "/"; }

v1::GetStatusRequest StatusRequest(const std::vector<std::string>& targets) {
  v1::GetStatusRequest request;
  request.mutable_targets()->Assign(targets.begin(), targets.end());
  return request;
}

// Shows all failed jobs that the monitor has not shown yet, such as those that failed before the
// watch began.
absl::Status ShowFailures(Session& session, const std::vector<std::string>& targets,
                          const Counts& counts, Monitor& monitor) {
  if (CountOf(counts, {v1::JOB_STATE_FAILED}) == 0) return absl::OkStatus();
  v1::GetStatusRequest request = StatusRequest(targets);
  request.add_states(v1::JOB_STATE_FAILED);
  CAIRN_ASSIGN_OR_RETURN(const v1::GetStatusResponse failed, session.client().GetStatus(request));
  for (const v1::JobSummary& job : failed.jobs()) monitor.ShowFailure(job);
  return absl::OkStatus();
}

absl::Status PrintStatusJson(Session& session, const std::vector<std::string>& targets) {
  v1::GetStatusRequest request = StatusRequest(targets);
  request.set_with_values(true);
  CAIRN_ASSIGN_OR_RETURN(const v1::GetStatusResponse status, session.client().GetStatus(request));
  PrintLine(ToJson(status));
  return absl::OkStatus();
}

absl::Status PrintValues(Session& session, const ExperimentFile& file) {
  if (file.job_count() > kJobsSearchedForValues) return absl::OkStatus();
  v1::GetStatusRequest request = StatusRequest({TargetOf(file)});
  request.set_with_values(true);
  request.add_states(v1::JOB_STATE_DONE);
  CAIRN_ASSIGN_OR_RETURN(const v1::GetStatusResponse done, session.client().GetStatus(request));
  const auto has_values = [](const v1::JobSummary& job) { return !job.values().empty(); };
  // What comes last in a file is usually what it was written for.
  const int64_t skipped = std::ranges::count_if(done.jobs(), has_values) - kResultsShown;
  Table table;
  int64_t seen = 0;
  for (const v1::JobSummary& job : done.jobs()) {
    if (has_values(job) && ++seen > skipped)
      table.Add({NameOf(job, false), DescribeValues(job),
                 job.stale() ? Paint("stale", Style::kYellow) : ""});
  }
  if (!table.empty()) PrintLine();
  if (skipped > 0) PrintLine("  (`cairn status --values` has ", skipped, " more)");
  table.Print("  ");
  if (!table.empty()) PrintLine();
  if (const int64_t stale = std::ranges::count_if(done.jobs(), &v1::JobSummary::stale); stale > 0) {
    PrintLine(
        Paint(Plural(stale, "result") + " may be stale; see `cairn status`.", Style::kYellow));
  }
  return absl::OkStatus();
}

absl::Status FailureIn(const Counts& counts) {
  const uint64_t failed = CountOf(counts, {v1::JOB_STATE_FAILED});
  return failed == 0 ? absl::OkStatus() : absl::AbortedError(Plural(failed, "job") + " failed");
}

// Another `cairn run` may have given jobs to our worker, and stopping them would waste their work.
absl::Status FinishOthersJobs(Session& session) {
  CAIRN_ASSIGN_OR_RETURN(const int jobs, session.DrainIfBusy());
  if (jobs == 0) return absl::OkStatus();
  Flush().IgnoreError();
  Warn(absl::StrCat("finishing ", Plural(jobs, "job"),
                    " that this process runs for another experiment; Ctrl-C stops that"));
  session.AwaitWorker();
  return absl::OkStatus();
}

void Announce(const Arguments& arguments, const Session& session, const ExperimentFile& file,
              const v1::SubmitResponse& submitted) {
  WarnOf(submitted.notes());
  const auto& flags = arguments.worker;
  if (!session.owns_server() &&
      (flags.cpus > 0 || flags.gpus || flags.share_gpus || !flags.gpu_idle.empty() ||
       !flags.memory.empty() || !flags.labels.empty() || !flags.scratch.empty() ||
       !flags.scratch_limit.empty())) {
    Warn(
        "note: a server is up, so its workers run the jobs; --cpus, --gpus, --share-gpus, "
        "--gpu-idle, --mem, --label and --scratch do not apply to them");
  }
  const uint64_t done = CountOf(submitted.counts(), {v1::JOB_STATE_DONE});
  const uint64_t total = TotalOf(submitted.counts());
  if (arguments.json || arguments.quiet || done == total) return;
  PrintLine(Paint(Printable(file.name()), Style::kBold), ": ", Plural(total - done, "job"),
            " to run", done > 0 ? absl::StrCat(", ", done, " done already") : "",
            session.owns_server() ? "" : ", on the server that is up");
  Flush().IgnoreError();
}

// Adapts a reply for a run that uses the server of another `cairn run`. That server's advice to
// start a worker does not apply, since this run will have its own once the other ends.
v1::WatchResponse AsGuest(v1::WatchResponse reply) {
  // A message about unavailable GPUs stays, since a worker of its own could not use them either.
  if (!reply.stuck().empty() && reply.stuck().find("has a GPU (") == std::string::npos) {
    reply.set_stuck("waiting to take over from the other `cairn run`");
  }
  return reply;
}

absl::Status RunToTheEnd(const Arguments& arguments, Session& session, const ExperimentFile& file) {
  const auto start = std::chrono::steady_clock::now();
  const std::vector<std::string> targets = {TargetOf(file)};
  CAIRN_ASSIGN_OR_RETURN(const v1::SubmitResponse submitted, Send(session, file));
  Announce(arguments, session, file, submitted);
  const bool unchanged =
      CountOf(submitted.counts(), {v1::JOB_STATE_DONE}) == TotalOf(submitted.counts());
  Monitor monitor(session.client(),
                  {.targets = targets, .quiet = arguments.quiet || arguments.json});
  Counts counts = submitted.counts();
  for (bool own = session.owns_server(); !unchanged;) {
    bool is_first = true;
    const auto show = [&](const v1::WatchResponse& reply) {
      if (own != session.owns_server() || (own && !reply.alarm().empty())) return false;
      // A job that cannot run here has failed before the watch began. What cannot be shown now is
      // shown at the end.
      if (std::exchange(is_first, false)) {
        ShowFailures(session, targets, reply.counts(), monitor).IgnoreError();
      }
      monitor.Update(session.shares_a_run() ? AsGuest(reply) : reply);
      return true;
    };
    CAIRN_ASSIGN_OR_RETURN(const v1::WatchResponse last, session.client().Watch(targets, show));
    if (own && !last.alarm().empty()) return absl::ResourceExhaustedError(last.alarm());
    counts = last.counts();
    if (own == session.owns_server()) break;
    // The other run's server has gone, and ours runs only what is submitted to it.
    own = true;
    CAIRN_RETURN_IF_ERROR(Send(session, file).status());
  }
  monitor.Finish();
  CAIRN_RETURN_IF_ERROR(ShowFailures(session, targets, counts, monitor));
  if (arguments.json) {
    CAIRN_RETURN_IF_ERROR(PrintStatusJson(session, targets));
  } else {
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    PrintLine(Paint(Printable(file.name()), Style::kBold), ": ", DescribeCounts(counts),
              unchanged ? "; nothing to run" : " in " + FormatSeconds(took.count()));
    CAIRN_RETURN_IF_ERROR(PrintValues(session, file));
    if (CountOf(counts, {v1::JOB_STATE_DONE}) > 0) {
      PrintLine("Results are in ", Printable(submitted.results_path()));
    }
  }
  if (session.owns_server()) FinishOthersJobs(session).IgnoreError();
  CAIRN_RETURN_IF_ERROR(FailureIn(counts));
  const uint64_t left = TotalOf(counts) - CountOf(counts, {v1::JOB_STATE_DONE});
  if (left == 0) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat(Plural(left, "job"), " did not run; `cairn why JOB` gives the reason"));
}

// Returns true once nothing more can happen to the jobs, and false if they are unfinished and no
// server is up.
absl::StatusOr<bool> WaitOnce(const Arguments& arguments, Counts& counts) {
  Session session;
  Monitor monitor(session.client(), {.targets = arguments.targets,
                                     .quiet = arguments.quiet || arguments.json,
                                     .with_experiment = arguments.targets.size() != 1});
  CAIRN_ASSIGN_OR_RETURN(const v1::WatchResponse last,
                         session.client().Watch(arguments.targets, [&](const auto& reply) {
                           if (!session.owns_server()) monitor.Update(reply);
                           return !session.owns_server();
                         }));
  monitor.Finish();
  counts = last.counts();
  if (!last.settled()) return false;
  CAIRN_RETURN_IF_ERROR(ShowFailures(session, arguments.targets, counts, monitor));
  if (arguments.json) CAIRN_RETURN_IF_ERROR(PrintStatusJson(session, arguments.targets));
  return true;
}

}  // namespace

absl::Status Run(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const worker::Options options, WorkerOptions(arguments));
  CAIRN_ASSIGN_OR_RETURN(const ExperimentFile file,
                         ExperimentFile::Load(arguments.subject, arguments.overrides));
  Session session(Session::Use::kRun, options);
  const SignalWatch signals([&] { session.Interrupt(); });
  absl::Status status = RunToTheEnd(arguments, session, file);
  Flush().IgnoreError();
  if (absl::IsCancelled(status) && session.owns_server()) {
    Warn("stopping the jobs; Ctrl-C again kills them");
    status = absl::CancelledError("interrupted; the same command goes on from here");
  } else if (absl::IsCancelled(status)) {
    const std::string name = ShellWord(TargetOf(file));
    status = absl::CancelledError(absl::StrCat("stopped watching, but the jobs go on; `cairn wait ",
                                               name, "` watches again, and `cairn cancel ", name,
                                               "` stops them"));
  }
  session.Close();
  return status;
}

absl::Status Submit(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const ExperimentFile file,
                         ExperimentFile::Load(arguments.subject, arguments.overrides));
  Session session(Session::Use::kSubmit);
  CAIRN_ASSIGN_OR_RETURN(const v1::SubmitResponse submitted, Send(session, file));
  if (arguments.json) {
    PrintLine(ToJson(submitted));
    return absl::OkStatus();
  }
  WarnOf(submitted.notes());
  PrintLine("Submitted ", Paint(Printable(file.name()), Style::kBold), ": ",
            DescribeCounts(submitted.counts()));
  if (session.owns_server() && CountOf(submitted.counts(), {v1::JOB_STATE_READY}) > 0) {
    PrintLine("No server is running. Start `cairn server` and `cairn worker`, or use `cairn run ",
              ShellWord(arguments.subject), "`.");
  }
  return absl::OkStatus();
}

absl::Status Wait(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const double patience, SecondsOf("--patience", arguments.patience));
  Counts counts;
  while (true) {
    CAIRN_ASSIGN_OR_RETURN(const bool settled, WaitOnce(arguments, counts));
    if (settled) break;
    CAIRN_RETURN_IF_ERROR(AwaitServer(Workspace::Locate(), patience));
  }
  if (!arguments.json) PrintLine(DescribeCounts(counts));
  return FailureIn(counts);
}

}  // namespace cairn::cli

// `submit`: takes an experiment in, puts what it needs into the store, commits it, and brings its
// folder under results/ up to date.
#include <malloc.h>

#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "base/units.h"
#include "server/service/calls/pieces.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"
#include "server/service/submission/input_recorder.h"
#include "server/service/submission/namesakes.h"
#include "server/service/submission/outdated.h"
#include "server/service/submission/wanted_epochs.h"

namespace cairn::server {
namespace {

using core::State;

void NoteReconciledSettings(const Ledger& ledger, core::ExperimentIndex experiment, Notes& notes) {
  const core::Graph& graph = ledger.graph();
  absl::flat_hash_set<core::JobIndex> seen;
  for (const db::JobName& name : graph.experiments()[experiment].names) {
    const core::Job& job = graph.job(name.job);
    if (job.names.size() < 2 || job.state == State::kDone || !seen.insert(name.job).second)
      continue;
    const auto other = std::ranges::find_if(job.names, [&](core::NameRef ref) {
      return !graph.name(ref).cancelled && graph.name(ref).settings != name.settings;
    });
    if (other == job.names.end()) continue;
    const spec::Settings& both = graph.settings(job.requested);
    notes.Add(
        name.text, " is the same job as ", graph.experiments()[other->experiment].record.name, "/",
        graph.name(*other).text, ", whose settings differ; it gets the more generous of each: ",
        spec::DescribeResources(both),
        both.time_ms > 0 ? ", " + FormatSeconds(static_cast<double>(both.time_ms) / 1000) : "",
        ", ", both.retries, " retries, priority ", both.priority);
  }
}

core::Submission::Entry TakeFirst(std::deque<spec::CompiledJob>& jobs) {
  spec::CompiledJob job = std::move(jobs.front());
  jobs.pop_front();
  db::Job record = {job.id, job.kind->name,          job.ranks,
                    {},     std::string(job.recipe), job.recipe_fingerprint};
  for (spec::CompiledUse& use : job.uses)
    record.uses.push_back({use.producer, std::move(use.output)});
  return {std::move(job.name), std::move(record), job.settings, job.length};
}

// The scheduler takes the jobs out of the intake as it adds them.
core::Submission ToSubmission(Intake& intake, std::string request_id) {
  std::deque<spec::CompiledJob>& jobs = intake.experiment.jobs;
  core::Submission submission = {.name = intake.experiment.name,
                                 .request_id = std::move(request_id),
                                 .settings = std::move(intake.experiment.settings),
                                 .job_count = jobs.size(),
                                 .next_job = [&jobs] { return TakeFirst(jobs); },
                                 .origin = intake.origin};
  for (auto& [index, sources] : intake.moved) {
    submission.moved.emplace_back(jobs[index].id, std::move(sources));
  }
  for (const auto& [index, outdated] : intake.outdated)
    submission.outdated.push_back(jobs[index].id);
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (const auto& stored = intake.standings[i].stored) {
      submission.stored_results.emplace_back(jobs[i].id, std::move(*stored));
    }
  }
  return submission;
}

// The jobs whose files under results/ are to be written again.
std::vector<core::JobId> FindOutdatedResults(const Intake& intake) {
  std::vector<core::JobId> ids;
  for (size_t i = 0; i < intake.standings.size(); ++i) {
    if (intake.standings[i].show_again || intake.moved.contains(i)) {
      ids.push_back(intake.experiment.jobs[i].id);
    }
  }
  return ids;
}

using LostOutputs = std::map<core::JobIndex, std::vector<db::Output>>;

void LoseOutputs(Ledger& ledger, const LostOutputs& lost) {
  for (const auto& [job, outputs] : lost) {
    for (const db::Output& output : outputs) {
      const auto now = ledger.db.FindOutput(job, output.name);
      if (now && now->path == output.path) ledger.scheduler.LoseOutput(job, output.name);
    }
  }
}

// Puts a large submission's new jobs into the open transaction on a second thread, while the
// scheduler goes on adding the next ones. Nothing else may use the database until Wait.
class JobWriter {
 public:
  explicit JobWriter(Ledger& ledger) : ledger_(ledger) {}

  void Write(db::Changes changes) {
    constexpr size_t kWritesBetweenTrims = 32;
    Wait();
    // Another thread allocated the jobs that are being freed, so malloc cannot reuse that memory
    // for this one. It goes back to the system instead.
    if (++writes_ % kWritesBetweenTrims == 0) malloc_trim(0);
    changes_ = std::move(changes);
    writing_ = std::async(std::launch::async | std::launch::deferred,
                          [this] { ledger_.db.Apply(std::move(changes_), ledger_.unix_seconds); });
  }

  void Wait() {
    if (writing_.valid()) writing_.get();
  }

 private:
  Ledger& ledger_;
  db::Changes changes_;
  std::future<void> writing_;
  size_t writes_ = 0;
};

core::SubmitResult AddToLedger(Ledger& ledger, core::Submission submission,
                               const std::string& keep_earlier_as) {
  JobWriter writer(ledger);
  submission.take_changes = [&](db::Changes changes) { writer.Write(std::move(changes)); };
  core::SubmitResult result = ledger.scheduler.Submit(std::move(submission), keep_earlier_as);
  writer.Wait();
  return result;
}

absl::Status TakeInAndCommit(Engine& engine, Requests<v1::SubmitRequest> requests,
                             v1::SubmitResponse& response) {
  // A large submission leaves far more behind in the heap than the server keeps.
  const absl::Cleanup trim = [] { malloc_trim(0); };
  std::string request_id;
  std::vector<std::string> environment;
  const auto next = [&](v1::SubmitRequest& request) {
    absl::StatusOr<bool> more = requests(request);
    if (request_id.empty()) request_id = request.request_id();
    if (environment.empty()) {
      environment.assign(request.environment().begin(), request.environment().end());
    }
    return more;
  };
  CAIRN_ASSIGN_OR_RETURN(Intake intake,
                         TakeInRequests<v1::SubmitRequest>(engine, next, Purpose::kSubmit));
  const std::string& name = intake.experiment.name;
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Namesake> namesake, FindNamesake(engine, intake));
  CAIRN_RETURN_IF_ERROR(RecordWantedEpochs(engine.store(), intake.experiment));
  CAIRN_RETURN_IF_ERROR(KeepSupersededRecords(engine.store(), intake));
  Notes notes(*response.mutable_notes());
  if (namesake) notes.Add(DescribeNamesake(name, *namesake));
  NoteIntake(intake, notes);
  const std::vector<core::JobId> to_show = FindOutdatedResults(intake);
  core::Submission submission = ToSubmission(intake, request_id);
  submission.environment = std::move(environment);
  LostOutputs lost;
  for (auto& [index, outputs] : intake.lost)
    lost[*intake.standings[index].known] = std::move(outputs);
  intake.standings.clear();
  std::vector<std::string> retired;
  std::string no_longer_kept;
  CAIRN_RETURN_IF_ERROR(engine.Write([&](Ledger& ledger) {
    const core::SubmitResult result =
        AddToLedger(ledger, std::move(submission), namesake ? namesake->kept_as : "");
    LoseOutputs(ledger, lost);
    if (const auto kept = FindKept(ledger.graph(), name, intake.origin)) {
      no_longer_kept = ledger.graph().experiments()[*kept].record.name;
      ledger.scheduler.Forget(*kept);
    }
    const core::ExperimentIndex experiment = result.experiment;
    AddCounts(ledger.graph().experiments()[experiment].counts, *response.mutable_counts());
    size_t orphaned = 0;
    for (const db::JobName& gone : result.retired) {
      retired.push_back(gone.text);
      const core::Job& job = ledger.graph().job(gone.job);
      orphaned += job.names.empty() && job.state == State::kDone ? 1 : 0;
    }
    if (orphaned > 0) {
      notes.Add("this replaces the earlier '", name, "', and leaves ", orphaned,
                " of its finished jobs to `cairn gc`; to keep both, give one another `name`");
    }
    if (result.dropped > 0) {
      notes.Add(result.dropped, " unstarted jobs of the earlier submission are dropped");
    }
    for (const core::JobIndex stray : result.strays) {
      notes.Add("a job of the earlier submission is left running; stop it with `cairn cancel ",
                ledger.graph().job(stray).id.ToHex().substr(0, 12), "`");
    }
    for (const core::JobIndex job : result.overshooting) {
      notes.Add(ShortName(ledger, job),
                " first trains on as far as was asked before; to stop that, `cairn cancel` it and "
                "submit again");
    }
    NoteReconciledSettings(ledger, experiment, notes);
    return absl::OkStatus();
  }));
  if (!retired.empty()) engine.derived_files().RemoveResults(name, std::move(retired));
  if (!no_longer_kept.empty()) engine.derived_files().RemoveResults(no_longer_kept);
  response.set_results_path(engine.store().ResultsOf(name).native());

  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    std::vector<core::JobIndex> jobs;
    for (const core::JobId& id : to_show) {
      // The job may be unknown: a repeated request adds no jobs, even if an input has changed since
      // the first.
      if (const auto job = ledger.graph().FindJob(id)) jobs.push_back(*job);
    }
    if (const auto kept = ledger.graph().FindExperiment(namesake ? namesake->kept_as : "")) {
      for (const db::JobName& renamed : ledger.graph().experiments()[*kept].names) {
        jobs.push_back(renamed.job);
      }
    }
    engine.derived_files().Update(ledger, jobs);
    return absl::OkStatus();
  }));
  engine.derived_files().Flush();
  return absl::OkStatus();
}

}  // namespace

absl::Status Submit(Engine& engine, Requests<v1::SubmitRequest> requests,
                    v1::SubmitResponse& response) {
  std::shared_lock no_gc(engine.store_mutex());
  InputRecorder recorder(engine);
  const auto next = [&](v1::SubmitRequest& request) -> absl::StatusOr<bool> {
    CAIRN_ASSIGN_OR_RETURN(const bool more, requests(request));
    if (more) recorder.Add(request.experiment());
    if (!more) CAIRN_RETURN_IF_ERROR(recorder.Hold());
    return more;
  };
  absl::Status submitted = TakeInAndCommit(engine, next, response);
  recorder.Finish(submitted);
  if (submitted.ok()) engine.store().FillReserve();
  no_gc.unlock();
  WithdrawUnwantedEpochs(engine);
  return submitted;
}

}  // namespace cairn::server

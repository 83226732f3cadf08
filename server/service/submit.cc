#include <malloc.h>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "base/units.h"
#include "server/service/engine.h"
#include "server/service/intake.h"
#include "server/service/namesakes.h"
#include "server/service/outdated.h"
#include "server/service/summaries.h"
#include "server/service/wanted_epochs.h"

namespace cairn::server {
namespace {

using core::State;

void NoteReconciledSettings(const Ledger& ledger, core::ExperimentIndex experiment, Notes& notes) {
  const core::Graph& graph = ledger.graph();
  absl::flat_hash_set<core::JobIndex> seen;
  for (const db::Claim& claim : graph.experiments()[experiment].claims) {
    const core::Job& job = graph.job(claim.job);
    if (job.claims.size() < 2 || job.state == State::kDone || !seen.insert(claim.job).second)
      continue;
    const auto other = std::ranges::find_if(job.claims, [&](core::ClaimRef ref) {
      return !graph.claim(ref).cancelled && graph.claim(ref).settings != claim.settings;
    });
    if (other == job.claims.end()) continue;
    const spec::Settings& both = graph.settings(job.wished);
    notes.Add(
        claim.name, " is the same job as ", graph.experiments()[other->experiment].record.name, "/",
        graph.claim(*other).name, ", whose settings differ; it gets the more generous of each: ",
        spec::DescribeResources(both),
        both.time_ms > 0 ? ", " + FormatSeconds(static_cast<double>(both.time_ms) / 1000) : "",
        ", ", both.retries, " retries, priority ", both.priority);
  }
}

core::Submission ToSubmission(Intake& intake, std::string request_id) {
  core::Submission submission = {.name = intake.experiment.name,
                                 .request_id = std::move(request_id),
                                 .settings = std::move(intake.experiment.settings),
                                 .origin = intake.origin};
  for (auto& [index, sources] : intake.moved) {
    submission.moved.emplace_back(intake.standings[index].id, std::move(sources));
    intake.standings[index].show_again = true;
  }
  for (const auto& [index, outdated] : intake.outdated) {
    submission.outdated.push_back(intake.standings[index].id);
  }
  std::deque<spec::CompiledJob>& jobs = intake.experiment.jobs;
  for (size_t i = 0; !jobs.empty(); ++i, jobs.pop_front()) {
    spec::CompiledJob& job = jobs.front();
    Standing& standing = intake.standings[i];
    db::Job record = {standing.id, job.kind->name,        job.ranks,
                      {},          std::move(job.recipe), standing.recipe_fingerprint};
    for (spec::CompiledUse& use : job.uses)
      record.uses.push_back({use.producer, std::move(use.output)});
    submission.jobs.push_back({std::move(job.name), std::move(record), job.settings, job.length});
    if (standing.salvage)
      submission.salvaged.emplace_back(standing.id, std::move(*standing.salvage));
  }
  return submission;
}

}  // namespace

absl::Status Submit(Engine& engine, Requests<v1::SubmitRequest> requests,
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
  CAIRN_ASSIGN_OR_RETURN(Intake intake, TakeIn<v1::SubmitRequest>(engine, next, Purpose::kSubmit));
  const std::string& name = intake.experiment.name;
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Namesake> namesake, FindNamesake(engine, intake));
  CAIRN_RETURN_IF_ERROR(RecordWantedEpochs(engine.workspace(), intake.experiment));
  CAIRN_RETURN_IF_ERROR(KeepSupersededRecords(engine.workspace(), intake));
  Notes notes(*response.mutable_notes());
  if (namesake) notes.Add(DescribeNamesake(name, *namesake));
  NoteIntake(intake, notes);
  core::Submission submission = ToSubmission(intake, request_id);
  submission.environment = std::move(environment);
  std::vector<std::string> retired;
  std::string no_longer_kept;
  CAIRN_RETURN_IF_ERROR(engine.Write([&](Ledger& ledger) {
    for (const Standing& standing : intake.standings) {
      for (const db::Output& output : standing.lost) {
        const auto now = ledger.db.FindOutput(*standing.known, output.name);
        if (now && now->path == output.path)
          ledger.scheduler.LoseOutput(*standing.known, output.name);
      }
    }
    const core::SubmitResult result =
        ledger.scheduler.Submit(std::move(submission), namesake ? namesake->kept_as : "");
    if (const auto kept = FindKept(ledger.graph(), name, intake.origin)) {
      no_longer_kept = ledger.graph().experiments()[*kept].record.name;
      ledger.scheduler.Forget(*kept);
    }
    const core::ExperimentIndex experiment = result.experiment;
    AddCounts(ledger.graph().experiments()[experiment].counts, *response.mutable_counts());
    size_t orphaned = 0;
    for (const db::Claim& claim : result.retired) {
      retired.push_back(claim.name);
      const core::Job& job = ledger.graph().job(claim.job);
      orphaned += job.claims.empty() && job.state == State::kDone ? 1 : 0;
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
  if (!retired.empty()) engine.exporter().RemoveResults(name, std::move(retired));
  if (!no_longer_kept.empty()) engine.exporter().RemoveResults(no_longer_kept);
  response.set_results_path((engine.workspace().results() / name).native());

  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    std::vector<core::JobIndex> jobs;
    for (const Standing& standing : intake.standings) {
      if (!standing.show_again) continue;
      // A repeated request adds nothing, although its files may have changed since.
      if (const auto job = ledger.graph().FindJob(standing.id)) jobs.push_back(*job);
    }
    if (const auto kept = ledger.graph().FindExperiment(namesake ? namesake->kept_as : "")) {
      for (const db::Claim& claim : ledger.graph().experiments()[*kept].claims) {
        jobs.push_back(claim.job);
      }
    }
    engine.exporter().Export(ledger, jobs);
    return absl::OkStatus();
  }));
  engine.exporter().Flush();
  return absl::OkStatus();
}

}  // namespace cairn::server

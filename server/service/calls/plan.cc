// `cairn plan`: says what a submission would do to each job, and changes nothing.
#include <malloc.h>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "server/service/calls/pieces.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"
#include "server/service/submission/changes.h"
#include "server/service/submission/namesakes.h"

namespace cairn::server {
namespace {

using core::State;

// What a plan needs to know of one job, beyond its standing.
struct Outlook {
  v1::JobSummary summary;
  std::string earlier_recipe;  // Of the job that last had this name.
};

void Foresee(const Ledger& ledger, const Summarizer& summarize, const Intake& intake, size_t index,
             v1::JobSummary& summary) {
  const spec::CompiledJob& job = intake.experiment.jobs[index];
  const Standing& standing = intake.standings[index];
  summary.set_name(job.name);
  summary.set_id(job.id.ToHex());
  summary.set_kind(job.kind->name);
  summary.set_state(v1::JOB_STATE_NEW);
  const core::Job* known = standing.known ? &ledger.graph().job(*standing.known) : nullptr;
  if (standing.Adopts() && std::ranges::count(standing.stored->finished, job.length) > 0) {
    summary.set_state(v1::JOB_STATE_DONE);
    summary.set_detail(standing.borrowed ? "a colleague has it"
                                         : "its outputs were found in the store");
  } else if (known == nullptr) {
    return;
  } else if (const auto lost = intake.lost.find(index); lost != intake.lost.end()) {
    summary.set_detail(absl::StrCat("its output ", spec::NameWithoutLength(lost->second[0].name),
                                    " was deleted or altered"));
  } else if (standing.done) {
    summary.set_state(v1::JOB_STATE_DONE);
    summary.set_stale(summarize.IsStale(*standing.known));
    if (summary.stale()) summary.set_detail(summarize.WhyStale(*standing.known).front());
  } else if (known->state == State::kDone) {
    summary.set_detail(absl::StrCat(job.kind->length_param, ": ",
                                    std::ranges::max(known->history().finished), " -> ", job.length,
                                    ", going on from what is there"));
  } else if (known->names.empty() && known->state == State::kCancelled) {
    summary.set_detail(known->history().result_attempt > 0 ? "its files were removed"
                                                           : "it never finished");
  } else {
    summary.set_state(static_cast<v1::JobState>(known->state));
    if (known->state == State::kFailed || known->state == State::kCancelled) {
      summary.set_detail("it gets another try");
    }
  }
  if (known != nullptr) summary.set_attempts(known->history().starts);
}

std::deque<Outlook> Foresee(const Ledger& ledger, const Intake& intake) {
  const core::Graph& graph = ledger.graph();
  const std::optional<core::ExperimentIndex> earlier = graph.FindExperiment(intake.experiment.name);
  absl::flat_hash_map<std::string_view, core::JobIndex> by_name;
  if (earlier) {
    for (const db::JobName& name : graph.experiments()[*earlier].names)
      by_name[name.text] = name.job;
  }
  const Summarizer summarize(ledger, intake.edits);
  std::deque<Outlook> outlooks(intake.standings.size());
  for (size_t i = 0; i < outlooks.size(); ++i) {
    const spec::CompiledJob& job = intake.experiment.jobs[i];
    Foresee(ledger, summarize, intake, i, outlooks[i].summary);
    if (const auto outdated = intake.outdated.find(i); outdated != intake.outdated.end()) {
      outlooks[i].summary.set_state(v1::JOB_STATE_NEW);
      outlooks[i].summary.set_stale(false);
      outlooks[i].summary.set_detail(outdated->second.reason);
    }
    if (!earlier || !outlooks[i].summary.detail().empty() || intake.standings[i].known) continue;
    if (const auto namesake = by_name.find(job.name); namesake != by_name.end()) {
      outlooks[i].earlier_recipe = ledger.db.Recipe(namesake->second);
      continue;
    }
    for (const db::RetiredName& retired : ledger.db.FindRetired(job.name)) {
      if (retired.experiment == earlier) outlooks[i].earlier_recipe = ledger.db.Recipe(retired.job);
    }
  }
  return outlooks;
}

}  // namespace

absl::Status Plan(Engine& engine, Requests<v1::PlanRequest> requests,
                  Replies<v1::PlanResponse> replies) {
  const absl::Cleanup trim = [] { malloc_trim(0); };
  CAIRN_ASSIGN_OR_RETURN(const Intake intake, TakeInRequests(engine, requests, Purpose::kPlan));
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Namesake> namesake, FindNamesake(engine, intake));
  std::deque<Outlook> outlooks;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    outlooks = Foresee(ledger, intake);
    return absl::OkStatus();
  }));
  v1::PlanResponse reply;
  {
    Notes notes(*reply.mutable_notes());
    if (namesake) notes.Add(DescribeNamesake(intake.experiment.name, *namesake));
    NoteIntake(intake, notes);
  }
  core::StateCounts counts;
  for (const Outlook& outlook : outlooks) ++counts[static_cast<State>(outlook.summary.state())];
  AddCounts(counts, *reply.mutable_counts());
  absl::flat_hash_map<core::JobId, std::string_view> name_by_id;
  for (const spec::CompiledJob& job : intake.experiment.jobs) name_by_id[job.id] = job.name;
  const auto namer = [&](const std::string& id) {
    const auto found = name_by_id.find(core::JobId::FromHex(id).value_or(core::JobId{}));
    return found == name_by_id.end() ? std::string("earlier") : std::string(found->second);
  };
  for (size_t i = 0; i < outlooks.size(); ++i) {
    if (reply.jobs_size() == kJobsPerReply) replies.send(std::exchange(reply, {}));
    v1::JobSummary& summary = *reply.add_jobs() = std::move(outlooks[i].summary);
    summary.set_experiment(intake.experiment.name);
    if (const std::string& before = outlooks[i].earlier_recipe; !before.empty()) {
      summary.set_detail(DescribeChange(before, intake.experiment.jobs[i].recipe, namer));
    }
  }
  replies.send(reply);
  return absl::OkStatus();
}

}  // namespace cairn::server

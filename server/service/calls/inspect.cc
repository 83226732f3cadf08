// `cairn info` and `cairn why`: the calls that look closely at one job.
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "server/service/calls/calls.h"
#include "server/service/calls/find_edits.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/software.h"
#include "server/service/ledger/summaries.h"
#include "server/service/ledger/usage.h"
#include "storage/db/software.h"

namespace cairn::server {
namespace {

using core::State;
using Reasons = std::vector<std::string>;

constexpr size_t kMostReasons = 10;
constexpr size_t kMostCurves = 100;

v1::Attempt AttemptMessage(const Ledger& ledger, const db::Attempt& attempt) {
  v1::Attempt message;
  const db::Ending& ending = attempt.ending;
  message.set_number(attempt.number);
  if (!attempt.open) message.set_outcome(static_cast<v1::Outcome>(ending.outcome));
  message.set_message(ending.message);
  for (const db::Place& place : attempt.places) message.add_workers(place.worker_name);
  message.set_started_unix_seconds(attempt.started_unix_seconds);
  message.set_seconds(attempt.open
                          ? std::max(0.0, ledger.unix_seconds - attempt.started_unix_seconds)
                          : ending.seconds);
  message.set_cpu_seconds(ending.cpu_seconds);
  message.set_peak_memory_bytes(ending.peak_memory_bytes);
  message.set_failed_rank(ending.failed_rank);
  const AttemptPaths paths(ledger.graph().job(attempt.job).id.ToHex(), attempt.number);
  message.set_path(ledger.store.PathOf(paths.work()).native());
  AddSources(ledger.graph().sources(attempt.sources), *message.mutable_sources());
  if (const auto usage = UsageOf(ledger, attempt)) *message.mutable_usage() = *usage;
  return message;
}

absl::Status DescribeJob(const Ledger& ledger, const Named& named, const Edits& edits,
                         v1::GetJobResponse& response) {
  const core::Graph& graph = ledger.graph();
  const core::Job& job = graph.job(named.job);
  CAIRN_ASSIGN_OR_RETURN(const spec::Recipe recipe, RecipeAsNamed(ledger, named));
  *response.mutable_summary() = Summarizer(ledger, edits)(named);
  for (const core::NameRef ref : job.names) {
    response.add_names(graph.experiments()[ref.experiment].record.name + "/" +
                       graph.name(ref).text);
  }
  response.set_params_json(
      recipe.ReadableParams([&](const std::string& id) { return NameForId(ledger, id); }).dump());
  response.set_canonical_form(recipe.CanonicalForm());
  if (!recipe.code.empty()) {
    response.set_code_path(ledger.store.PathOf(Store::CodeFolder(recipe.code)).native());
  }
  const std::vector<db::Attempt> attempts = ledger.db.Attempts(named.job);
  const std::map<uint32_t, std::string> stored = db::ReadSoftware(ledger.db, named.job);
  for (const db::Attempt& attempt : attempts) {
    v1::Attempt& message = *response.add_attempts() = AttemptMessage(ledger, attempt);
    if (const auto json = stored.find(attempt.number); json != stored.end())
      *message.mutable_software() = ParseSoftware(json->second).value_or(v1::Software());
  }
  if (const auto& environment = recipe.environment) {
    v1::Environment& message = *response.mutable_environment();
    message.set_path(environment->path);
    message.set_id(environment->Identity());
    message.mutable_binds()->Assign(environment->binds.begin(), environment->binds.end());
  }
  if (!attempts.empty() && response.attempts().rbegin()->has_usage()) {
    *response.mutable_usage() = response.attempts().rbegin()->usage();
  }
  const spec::Settings& settings = graph.settings(
      job.names.empty() && !attempts.empty() ? attempts.back().settings : job.settings());
  *response.mutable_needs() = ToMessage(settings);
  response.set_ranks(job.ranks);
  response.set_retries(settings.retries);
  response.set_priority(settings.priority);
  for (const db::Output& output : ledger.db.Outputs(named.job)) {
    if (IsPart(output.name) || IsAtLength(output, named.length)) {
      *response.add_outputs() = ForClient(ledger, output);
    }
  }
  for (const db::Point& point : ledger.db.LatestPoints(named.job, kMostCurves)) {
    *response.add_latest() = ToMessage(point);
  }
  return absl::OkStatus();
}

// Follows unmet needs upwards to the job that holds things up.
core::JobIndex Culprit(const core::Graph& graph, core::JobIndex index) {
  while (graph.job(index).state == State::kBlocked || graph.job(index).state == State::kWaiting) {
    const core::Job& job = graph.job(index);
    const auto unmet =
        job.state == State::kBlocked ? core::Use::Standing::kBroken : core::Use::Standing::kPending;
    index = std::ranges::find(job.uses, unmet, &core::Use::standing)->producer;
  }
  return index;
}

std::string WhyNotPlaced(const Ledger& ledger, core::JobIndex index) {
  const core::Job& job = ledger.graph().job(index);
  const spec::Settings& needs = ledger.graph().settings(job.settings());
  const core::Cluster& cluster = ledger.scheduler.cluster();
  if (!cluster.CouldFit(needs)) return cluster.ExplainMisfit(needs);
  if (!job.runs_for)
    return "the server is that of a `cairn run` for another experiment; submit this one again";
  std::string reason =
      absl::StrCat("it waits for ", spec::DescribeResources(needs), " to come free");
  if (job.IsSuspect()) {
    absl::StrAppend(&reason, "; having lost ", job.history().losses,
                    " attempts in a row, it shares no worker with another such job");
  }
  if (const std::optional<core::JobIndex> first = ledger.scheduler.placer().Reserving()) {
    absl::StrAppend(&reason, "; room is being kept for ",
                    first == index ? "it" : DisplayName(ledger, *first));
  }
  return reason;
}

void ExplainUnmet(const Ledger& ledger, core::JobIndex index, Reasons& reasons) {
  const core::Graph& graph = ledger.graph();
  const core::Job& job = graph.job(index);
  for (const auto standing : {core::Use::Standing::kBroken, core::Use::Standing::kPending}) {
    for (const core::Use& use : job.uses) {
      if (use.standing != standing || reasons.size() == kMostReasons) continue;
      reasons.push_back("it " + DescribeUnmet(ledger, use));
    }
  }
  if (const size_t unmet = job.broken_uses + job.pending_uses; unmet > reasons.size()) {
    reasons.push_back(absl::StrCat("and it needs ", unmet - reasons.size(), " more outputs"));
  }
  const core::JobIndex culprit = Culprit(graph, index);
  const std::string name = ShortName(ledger, culprit);
  const State state = graph.job(culprit).state;
  if (state == State::kFailed) {
    reasons.push_back(absl::StrCat(name, " failed: ", graph.job(culprit).history().failure));
  } else if (state == State::kReady) {
    reasons.push_back(absl::StrCat(name, " has not started: ", WhyNotPlaced(ledger, culprit)));
  } else if (state == State::kHeld || state == State::kCancelled) {
    reasons.push_back(absl::StrCat("`cairn ", state == State::kHeld ? "release" : "retry",
                                   "` lets ", name, " go on"));
  }
  const spec::Settings& needs = graph.settings(job.settings());
  const core::Cluster& cluster = ledger.scheduler.cluster();
  if (!cluster.workers().empty() && !cluster.CouldFit(needs))
    reasons.push_back(cluster.ExplainMisfit(needs));
}

Reasons ReasonsFor(const Ledger& ledger, const Summarizer& summarize, const Named& named) {
  const core::Job& job = ledger.graph().job(named.job);
  Reasons reasons;
  switch (StateOf(ledger, named)) {
    case State::kWaiting:
    case State::kBlocked:
      ExplainUnmet(ledger, named.job, reasons);
      return reasons;
    case State::kDone:
      if (!summarize.IsStale(named.job)) return {"it is done, and up to date"};
      reasons = summarize.WhyStale(named.job);
      reasons.emplace_back(
          "`cairn rerun` brings it up to date, and `cairn accept` keeps it as it is");
      return reasons;
    case State::kReady:
      return {WhyNotPlaced(ledger, named.job)};
    case State::kRunning: {
      const db::Attempt& attempt = ledger.scheduler.attempts().at(named.job).record;
      for (const db::Place& place : attempt.places) reasons.push_back(place.worker_name);
      reasons = {
          absl::StrCat("attempt ", attempt.number, " runs on ", absl::StrJoin(reasons, ", "))};
      if (const v1::JobSummary summary = summarize(named); !summary.warning().empty()) {
        reasons.push_back(summary.warning());
      }
      return reasons;
    }
    case State::kFailed:
      return {job.history().failure, "`cairn retry` gives it another try"};
    case State::kHeld:
      return {"it is held; `cairn release` lets it go on"};
    default:
      return {named.name ? "it was cancelled; `cairn retry` lets it go on"
                         : "no experiment has it any more; submit it again to have it run"};
  }
}

}  // namespace

absl::Status GetJob(Engine& engine, const v1::GetJobRequest& request,
                    v1::GetJobResponse& response) {
  const Edits edits = FindEdits(engine, std::vector{request.job()});
  LatestSoftware latest;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Named named, FindJob(ledger, request.job()));
    latest.Look(ledger, named.job);
    return DescribeJob(ledger, named, edits, response);
  }));
  if (auto software = latest.Get(engine.store()))
    *response.mutable_software() = *std::move(software);
  if (response.summary().state() == v1::JOB_STATE_FAILED && !response.attempts().empty()) {
    const v1::Attempt& last = *response.attempts().rbegin();
    const AttemptPaths paths(response.summary().id(), last.number(), last.failed_rank());
    response.set_log_tail(LogTail(engine.store().PathOf(paths.log())));
  }
  return absl::OkStatus();
}

absl::Status Explain(Engine& engine, const v1::ExplainRequest& request,
                     v1::ExplainResponse& response) {
  const Edits edits = FindEdits(engine, std::vector{request.job()});
  return engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Named named, FindJob(ledger, request.job()));
    const Summarizer summarize(ledger, edits);
    *response.mutable_job() = summarize(named);
    for (std::string& reason : ReasonsFor(ledger, summarize, named))
      response.add_reasons(std::move(reason));
    return absl::OkStatus();
  });
}

}  // namespace cairn::server

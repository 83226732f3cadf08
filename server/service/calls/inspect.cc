// `cairn info`, `cairn why` and `cairn diff`: the calls that look closely at one job or two.
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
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

absl::StatusOr<spec::Recipe> RecipeAsNamed(const Ledger& ledger, const Named& named) {
  CAIRN_ASSIGN_OR_RETURN(spec::Recipe recipe, ledger.RecipeOf(named.job));
  if (named.length > 0) recipe.params[recipe.kind->length_param] = named.length;
  return recipe;
}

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

// What a job's result was made in, or else what its last attempt ran in.
class LatestSoftware {
 public:
  void Look(const Ledger& ledger, core::JobIndex index) {
    const core::Job& job = ledger.graph().job(index);
    id_ = job.id.ToHex();
    attempt_ =
        job.history().finished.empty() ? job.history().last_attempt : job.history().result_attempt;
    json_ = db::ReadSoftware(ledger.db, index)[attempt_];
  }

  // It may read a file, so it is not for the engine's thread.
  std::optional<v1::Software> Get(const Store& store) const {
    return json_.empty() ? SoftwareInProvenance(store, id_, attempt_) : ParseSoftware(json_);
  }

 private:
  std::string id_;
  uint32_t attempt_ = 0;
  std::string json_;
};

bool CountsEnvironmentsContent(const spec::Recipe& recipe) {
  return recipe.environment != nullptr && recipe.environment->id.empty();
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

void AddSettingDifferences(const spec::Settings& first, const spec::Settings& second,
                           v1::DiffResponse& response) {
  const spec::Json a = spec::Json::parse(first.Serialize());
  const spec::Json b = spec::Json::parse(second.Serialize());
  for (const auto& [name, value] : a.items()) {
    if (value == b[name] || name == "checkpoints") continue;  // That follows from the kind.
    if (name == "staged_inputs" && value.size() == b[name].size()) continue;  // Or from the inputs.
    if (name == "gpu_share" && first.gpu != second.gpu) continue;             // They show as one.
    v1::Difference& difference = *response.add_differences();
    // As an experiment file spells them.
    if (name == "gpu" || name == "gpu_share") {
      const auto cards = [](const spec::Settings& it) {
        return absl::StrCat(static_cast<double>(it.gpu) * it.gpu_share / spec::Settings::kWholeGpu);
      };
      difference.set_field("needs.gpu");
      difference.set_first(cards(first));
      difference.set_second(cards(second));
      continue;
    }
    const bool is_size = name.ends_with("memory_bytes"), is_time = name.ends_with("_ms");
    const auto text = [&](const spec::Json& number) {
      if (name == "staged_inputs") return absl::StrCat(number.size());
      if (number == 0 || !(is_size || is_time)) return number.dump();
      return spec::Json(is_size ? FormatBytes(number) : FormatSeconds(number.get<double>() / 1000))
          .dump();
    };
    const std::string field = absl::StrReplaceAll(name, {{"memory_bytes", "mem"}, {"_ms", ""}});
    difference.set_field(name == "retries" || name == "priority" ? name : "needs." + field);
    difference.set_first(text(value));
    difference.set_second(text(b[name]));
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

absl::Status Diff(Engine& engine, const v1::DiffRequest& request, v1::DiffResponse& response) {
  const Edits edits = FindEdits(engine, std::vector{request.first(), request.second()});
  LatestSoftware first_software;
  LatestSoftware second_software;
  bool first_counts = false;
  bool second_counts = false;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Named first, FindJob(ledger, request.first()));
    CAIRN_ASSIGN_OR_RETURN(const Named second, FindJob(ledger, request.second()));
    CAIRN_ASSIGN_OR_RETURN(const spec::Recipe first_recipe, RecipeAsNamed(ledger, first));
    CAIRN_ASSIGN_OR_RETURN(const spec::Recipe second_recipe, RecipeAsNamed(ledger, second));
    const Summarizer summarize(ledger, edits);
    *response.mutable_first() = summarize(first);
    *response.mutable_second() = summarize(second);
    const auto namer = [&](const std::string& id) { return NameForId(ledger, id); };
    for (const spec::FieldDifference& field : Compare(first_recipe, second_recipe, namer)) {
      v1::Difference& difference = *response.add_differences();
      difference.set_field(field.field);
      difference.set_first(field.first.json);
      difference.set_second(field.second.json);
      difference.set_hashed(field.hashed);
    }
    const core::Graph& graph = ledger.graph();
    if (first.name && second.name) {
      AddSettingDifferences(graph.settings(graph.name(*first.name).settings),
                            graph.settings(graph.name(*second.name).settings), response);
    }
    first_software.Look(ledger, first.job);
    second_software.Look(ledger, second.job);
    first_counts = CountsEnvironmentsContent(first_recipe);
    second_counts = CountsEnvironmentsContent(second_recipe);
    return absl::OkStatus();
  }));
  AddSoftwareDifferences({first_software.Get(engine.store()), first_counts},
                         {second_software.Get(engine.store()), second_counts}, response);
  return absl::OkStatus();
}

}  // namespace cairn::server

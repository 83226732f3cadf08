#include "server/service/ledger/summaries.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/units.h"
#include "server/service/ledger/older_results.h"

namespace cairn::server {
namespace {

using core::State;

constexpr size_t kCurvesInSummary = 6;

static_assert(static_cast<int>(State::kHeld) == v1::JobState_MAX);
static_assert(static_cast<int>(db::Outcome::kStalled) == v1::Outcome_MAX);

std::string Words(std::string_view enum_name, std::string_view prefix) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripPrefix(enum_name, prefix)),
                             {{"_", " "}});
}

// Empty if all its GPUs are at work.
std::string WarnOfIdleGpus(const Ledger& ledger, const Ledger::Live& live) {
  if (live.idle_gpu_seconds.empty()) return "";
  const auto [id, seconds] = *std::ranges::max_element(
      live.idle_gpu_seconds, {}, [](const auto& entry) { return entry.second; });
  const core::Worker* worker = ledger.scheduler.cluster().Find(id);
  return absl::StrCat("its GPU", worker == nullptr ? "" : " on " + worker->offer.name,
                      " has been idle for ", FormatSeconds(seconds));
}

}  // namespace

std::string DisplayName(const Ledger& ledger, core::JobIndex job) {
  const Named named = Named::Of(ledger.graph(), job);
  if (!named.name) return ShortName(ledger, job);
  return absl::StrCat(ledger.graph().experiments()[named.name->experiment].record.name, "/",
                      ledger.graph().name(*named.name).text);
}

std::string ShortName(const Ledger& ledger, core::JobIndex job) {
  const Named named = Named::Of(ledger.graph(), job);
  if (named.name) return ledger.graph().name(*named.name).text;
  const std::string id = ledger.graph().job(job).id.ToHex().substr(0, 12);
  const std::optional<std::string> retired = ledger.db.RetiredNameOf(job);
  return retired ? absl::StrCat(id, " (once ", *retired, ")") : id;
}

std::string AddressOf(const Ledger& ledger, core::JobIndex job) {
  const core::Job& record = ledger.graph().job(job);
  return record.names.empty() ? record.id.ToHex().substr(0, 12) : DisplayName(ledger, job);
}

absl::StatusOr<spec::Recipe> RecipeAsNamed(const Ledger& ledger, const Named& named) {
  CAIRN_ASSIGN_OR_RETURN(spec::Recipe recipe, ledger.RecipeOf(named.job));
  if (named.length > 0) recipe.params[recipe.kind->length_param] = named.length;
  return recipe;
}

std::string NameForId(const Ledger& ledger, const std::string& id) {
  const auto job = ledger.graph().FindJob(core::JobId::FromHex(id).value_or(core::JobId{}));
  if (!job) return id.substr(0, 12);
  if (!ledger.graph().job(*job).names.empty()) return ShortName(ledger, *job);
  return ledger.db.RetiredNameOf(*job).value_or(id.substr(0, 12));
}

std::string StateText(State state) {
  return Words(v1::JobState_Name(static_cast<int>(state)), "JOB_STATE_");
}

std::string OutcomeText(db::Outcome outcome) {
  if (outcome == db::Outcome::kNone) return "running";
  return Words(v1::Outcome_Name(static_cast<int>(outcome)), "OUTCOME_");
}

State StateOf(const Ledger& ledger, const Named& named) {
  if (named.name) return ledger.graph().state(*named.name);
  const core::Job& job = ledger.graph().job(named.job);
  if (job.HasFinished(named.length)) return State::kDone;
  return job.state == State::kDone ? State::kCancelled : job.state;
}

std::string DescribeUnmet(const Ledger& ledger, const core::Use& use) {
  const std::string producer = ShortName(ledger, use.producer);
  const std::string& output = ledger.graph().text(use.output);
  const std::string need = absl::StrCat("needs ", producer, ".", spec::NameWithoutLength(output));
  if (PredatesOutput(ledger, use.producer, output)) {
    return absl::StrCat(need, ", but ",
                        ExplainOlderResult(producer, AddressOf(ledger, use.producer)));
  }
  switch (const State state = ledger.graph().job(use.producer).state) {
    case State::kDone:
      return absl::StrCat(need, ", but ", producer, " ended without making it");
    case State::kFailed:
      return absl::StrCat(need, ", but ", producer, " failed");
    case State::kCancelled:
      return absl::StrCat(need, ", but ", producer, " was cancelled");
    default:
      return absl::StrCat(need, ", and ", producer, " is ", StateText(state));
  }
}

v1::Needs ToMessage(const spec::Settings& settings) {
  v1::Needs needs;
  needs.set_cpu(settings.cpu);
  needs.set_memory_bytes(settings.memory_bytes);
  needs.set_gpu(settings.gpu);
  needs.set_gpu_memory_bytes(settings.gpu_memory_bytes);
  needs.set_nodes(settings.nodes);
  needs.set_time_seconds(static_cast<double>(settings.time_ms) / 1000);
  needs.set_min_time_seconds(static_cast<double>(settings.min_time_ms) / 1000);
  needs.set_silence_seconds(static_cast<double>(settings.silence_ms) / 1000);
  if (settings.gpu_share < spec::Settings::kWholeGpu) {
    needs.set_gpu_share(static_cast<double>(settings.gpu_share) / spec::Settings::kWholeGpu);
  }
  needs.set_stage(settings.stage);
  for (const std::string& label : settings.labels) needs.add_labels(label);
  return needs;
}

v1::Point ToMessage(const db::Point& point) {
  v1::Point message;
  message.set_curve(point.curve);
  message.set_step(point.step);
  message.set_value(point.value);
  return message;
}

void AddSources(const db::Sources& sources,
                google::protobuf::RepeatedPtrField<v1::SourceFile>& message) {
  for (const db::SourceFile& file : sources) {
    if (file.is_input) continue;
    v1::SourceFile& entry = *message.Add();
    entry.set_path(file.path);
    entry.set_digest(file.digest);
  }
}

v1::Output ForClient(const Ledger& ledger, const db::Output& output) {
  v1::Output message = ToMessage(output);
  if (!output.path.empty()) message.set_path(ledger.store.PathOf(output.path).native());
  // A value outlives its job's files.
  message.set_removed(output.removed && !output.path.empty());
  return message;
}

void AddValues(const Ledger& ledger, const Named& named, v1::JobSummary& summary) {
  if (summary.state() != v1::JOB_STATE_DONE || ledger.graph().job(named.job).outputs().empty())
    return;
  for (const db::Output& output : ledger.db.Outputs(named.job)) {
    if (output.path.empty() && IsAtLength(output, named.length)) {
      *summary.add_values() = ForClient(ledger, output);
    }
  }
}

void AddCounts(const core::StateCounts& counts,
               google::protobuf::RepeatedPtrField<v1::StateCount>& message) {
  for (int state = v1::JOB_STATE_NEW; state <= v1::JobState_MAX; ++state) {
    if (counts[static_cast<State>(state)] == 0) continue;
    v1::StateCount& entry = *message.Add();
    entry.set_state(static_cast<v1::JobState>(state));
    entry.set_count(counts[static_cast<State>(state)]);
  }
}

core::StateCounts CountStates(const Ledger& ledger, const Selection& selection) {
  core::StateCounts counts;
  for (const core::ExperimentIndex experiment : selection.experiments) {
    counts += ledger.graph().experiments()[experiment].counts;
  }
  for (const Named& named : selection.jobs) ++counts[StateOf(ledger, named)];
  return counts;
}

Summarizer::Summarizer(const Ledger& ledger, const Edits& edits)
    : ledger_(ledger),
      edits_(&edits),
      stale_(
          ledger.graph().FindStale(ledger.scheduler.policy().revisions,
                                   [&](db::SourcesIndex list) { return edits.contains(list); })) {}

std::vector<std::string> Summarizer::WhyStale(core::JobIndex index) const {
  constexpr size_t kMostUses = 10;
  const core::Graph& graph = ledger_.graph();
  const core::Job& job = graph.job(index);
  const int revision = ledger_.scheduler.RevisionOf(job);
  const bool doubted =
      !job.history().finished.empty() && graph.DoubtOf(job, revision) != job.history().accepted;
  std::vector<std::string> reasons;
  if (const auto edit = edits_->find(job.history().sources); edit != edits_->end()) {
    reasons.push_back(edit->second.text);
  }
  if (doubted && job.history().revision < revision) {
    reasons.emplace_back("its kind has since been corrected");
  }
  for (const core::Use& use : job.uses) {
    const bool rebuilt = doubted && graph.IsOutdated(use);
    if (reasons.size() >= kMostUses || (!rebuilt && !IsStale(use.producer))) continue;
    const bool is_there = graph.FingerprintOf(use.producer, use.output) != 0;
    reasons.push_back(absl::StrCat("it used ", ShortName(ledger_, use.producer), ".",
                                   spec::NameWithoutLength(graph.text(use.output)), ", which ",
                                   !rebuilt   ? "is stale"
                                   : is_there ? "has since been rebuilt differently"
                                              : "is being made again since an edit"));
  }
  if (doubted && job.history().mixed) {
    reasons.emplace_back(
        "it went on from a state that was made from outputs that were then rebuilt differently");
  }
  return reasons;
}

v1::JobSummary Summarizer::operator()(const Named& named) const {
  const core::Graph& graph = ledger_.graph();
  const core::Job& job = graph.job(named.job);
  const State state = StateOf(ledger_, named);
  v1::JobSummary summary;
  if (named.name) {
    summary.set_experiment(graph.experiments()[named.name->experiment].record.name);
    summary.set_name(graph.name(*named.name).text);
  }
  summary.set_id(job.id.ToHex());
  summary.set_kind(graph.text(job.kind));
  summary.set_state(static_cast<v1::JobState>(state));
  summary.set_attempts(job.history().starts);
  summary.set_stale(state == State::kDone && IsStale(named.job));
  if (summary.stale()) summary.set_detail(WhyStale(named.job).front());
  if (state == State::kRunning) AddActivity(named.job, summary);
  if (state == State::kFailed) {
    summary.set_detail(job.history().failure.substr(0, job.history().failure.find('\n')));
  }
  if (state == State::kBlocked) {
    const auto use =
        std::ranges::find(job.uses, core::Use::Standing::kBroken, &core::Use::standing);
    summary.set_detail(DescribeUnmet(ledger_, *use));
  }
  return summary;
}

void Summarizer::AddActivity(core::JobIndex job, v1::JobSummary& summary) const {
  if (const std::optional<db::Attempt> attempt = ledger_.db.LastAttempt(job)) {
    summary.set_seconds(std::max(0.0, ledger_.unix_seconds - attempt->started_unix_seconds));
    const auto live = ledger_.live.find(job);
    if (live != ledger_.live.end() && live->second.attempt == attempt->number) {
      *summary.mutable_progress() = live->second.progress;
      summary.set_warning(WarnOfIdleGpus(ledger_, live->second));
    }
  }
  for (const db::Point& point : ledger_.db.LatestPoints(job, kCurvesInSummary)) {
    *summary.add_latest() = ToMessage(point);
  }
}

}  // namespace cairn::server

#include "server/service/submission/input_recorder.h"

#include <array>
#include <map>

#include "base/status.h"
#include "proto/spec/names.h"
#include "server/service/store/path_tracer.h"

namespace cairn::server {
namespace {

// A training's clean-up removes the checkpoints that nobody has asked for, so an input that is a
// checkpoint must ask for it.
absl::Status SpareCheckpoints(const Store& store, const PathTracer::Found& found) {
  std::map<std::string, formats::WantedEpochs> by_training;
  for (const auto& [id, epoch] : found.epochs) by_training[id].epochs.insert(epoch);
  for (const auto& [id, wanted] : by_training) {
    // The training may be one of another workspace.
    if (std::error_code ignored; !fs::exists(store.JobFolder(id), ignored)) continue;
    CAIRN_RETURN_IF_ERROR(store.AddWantedEpochs(id, wanted));
  }
  return absl::OkStatus();
}

}  // namespace

void InputRecorder::Add(const v1::Experiment& piece) {
  if (experiment_.empty()) experiment_ = piece.name();
  for (const v1::Input& input : piece.inputs()) {
    // People declare an id for an input that is too large to look through at each submission.
    (input.id().empty() ? to_walk_ : held_.paths).insert(input.path());
  }
  // An environment may lie in the store too, since a job may have built it.
  if (!piece.environment().path().empty()) held_.paths.insert(piece.environment().path());
  for (const v1::JobSpec& job : piece.jobs()) {
    to_walk_.insert(job.code().begin(), job.code().end());
    if (!job.environment().path().empty()) held_.paths.insert(job.environment().path());
  }
}

absl::Status InputRecorder::Hold() {
  // Such a name is no file's, and the submission is about to be refused for it.
  if (!spec::CheckExperimentName(experiment_).ok()) return absl::OkStatus();
  PathTracer tracer(store_.workspace());
  held_.paths.insert(to_walk_.begin(), to_walk_.end());
  for (const std::string& path : held_.paths) {
    if (!path.starts_with('/')) continue;
    tracer.Trace(path, to_walk_.contains(path) ? PathTracer::Reach::kFolders
                                               : PathTracer::Reach::kWorkspace);
  }
  held_.attempts = tracer.found().attempts;
  held_.results = tracer.found().results;
  CAIRN_RETURN_IF_ERROR(SpareCheckpoints(store_, tracer.found()));
  // Two submissions of one experiment take turns, so that they write its record in the order in
  // which they commit.
  static auto& turns = *new std::array<std::mutex, 64>;
  turn_ = std::unique_lock(turns[std::hash<std::string>()(experiment_) % turns.size()]);
  earlier_ = store_.ReadHeldInputs(experiment_).value_or(HeldInputs());
  HeldInputs both = earlier_;
  both.Add(held_);
  return store_.WriteHeldInputs(experiment_, both);
}

void InputRecorder::Finish(const absl::Status& submitted) {
  // Of all errors, only a mistake in the experiment proves that nothing was committed.
  if (!turn_ || !(submitted.ok() || absl::IsInvalidArgument(submitted))) return;
  if (submitted.ok() && earlier_ != held_ && !PassOnToNamesake().ok()) return;
  // If this fails, more is held than is needed.
  store_.WriteHeldInputs(experiment_, submitted.ok() ? held_ : earlier_).IgnoreError();
}

// If the earlier submission was another project's, it lives on as NAME@FOLDER (namesakes.h), and
// its inputs must stay held under that name.
absl::Status InputRecorder::PassOnToNamesake() const {
  std::vector<std::string> namesakes;
  CAIRN_RETURN_IF_ERROR(engine_.Read([&](Ledger& ledger) {
    for (const core::Experiment& experiment : ledger.graph().experiments()) {
      const db::Experiment& record = experiment.record;
      if (record.submission != 0 && record.name.starts_with(experiment_ + "@")) {
        namesakes.push_back(record.name);
      }
    }
    return absl::OkStatus();
  }));
  if (namesakes.empty()) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(const std::set<std::string> recorded, store_.ExperimentsWithHeldInputs());
  for (const std::string& name : namesakes) {
    if (!recorded.contains(name)) CAIRN_RETURN_IF_ERROR(store_.WriteHeldInputs(name, earlier_));
  }
  return absl::OkStatus();
}

void RecordMissingInputs(Engine& engine) {
  const Store& store = engine.store();
  const absl::StatusOr<std::set<std::string>> recorded = store.ExperimentsWithHeldInputs();
  if (!recorded.ok()) return;
  std::map<std::string, HeldInputs> missing;
  const absl::Status read = engine.Read([&](Ledger& ledger) {
    for (const core::Experiment& experiment : ledger.graph().experiments()) {
      if (experiment.record.submission == 0 || recorded->contains(experiment.record.name)) continue;
      HeldInputs& held = missing[experiment.record.name];
      for (const db::JobName& name : experiment.names) {
        const spec::Recipe recipe = ledger.RecipeOf(name.job).value_or(spec::Recipe());
        for (const spec::RecipeInput& input : recipe.inputs) held.paths.insert(input.path);
      }
    }
    return absl::OkStatus();
  });
  if (!read.ok()) return;
  for (auto& [experiment, held] : missing) {
    PathTracer tracer(store.workspace());
    for (const std::string& input : held.paths) tracer.Trace(input, PathTracer::Reach::kWorkspace);
    held.attempts = tracer.found().attempts;
    held.results = tracer.found().results;
    store.WriteHeldInputs(experiment, held).IgnoreError();
  }
}

}  // namespace cairn::server

#include "server/service/submission/wanted_epochs.h"

#include <map>
#include <mutex>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/spec/kinds/kinds.h"
#include "server/service/engine/engine.h"
#include "storage/formats/epochs/wanted_epochs.h"

namespace cairn::server {
namespace {

using formats::WantedEpochs;
using spec::CompiledJob;
using spec::Json;

// Says whether the job with this id is a producer that chooses among checkpoints itself.
using IsChooser = absl::FunctionRef<bool(const std::string& id)>;

WantedEpochs WantedOfFolder(std::string_view recipe_text, IsChooser is_chooser) {
  const absl::StatusOr<spec::Recipe> recipe = spec::Recipe::Parse(recipe_text);
  // A job that does not say what it wants, such as a script, may read any of them.
  if (!recipe.ok() || recipe->kind->wanted_checkpoints == nullptr) return {.all = true};
  const spec::CheckpointChoice choice = recipe->kind->wanted_checkpoints(recipe->params);
  WantedEpochs wanted = {.best = choice.best, .all = choice.all};
  for (const Json& epoch : choice.epochs) {
    if (epoch.is_number()) wanted.epochs.insert(epoch.get<int64_t>());
    // An epoch that another job has chosen is spared on that job's account.
    const bool is_chosen = epoch.is_object() && is_chooser(epoch.value("$job", ""));
    wanted.all = wanted.all || !(epoch.is_number() || is_chosen);
  }
  return wanted;
}

// What a job wants of a training by using this output of it.
WantedEpochs WantedThrough(std::string_view stored_output, absl::FunctionRef<std::string()> recipe,
                           IsChooser is_chooser) {
  std::string_view output = spec::NameWithoutLength(stored_output);
  if (output == "model_dir") return WantedOfFolder(recipe(), is_chooser);
  if (!absl::ConsumePrefix(&output, "checkpoints.")) return {};
  return {.epochs = {ParseInteger(output).value_or(1)}};
}

WantedEpochs WantedByLiveJobs(const Ledger& ledger, core::JobIndex training) {
  const core::Graph& graph = ledger.graph();
  const auto is_chooser = [&](const std::string& id) {
    const auto job = graph.FindJob(core::JobId::FromHex(id).value_or(core::JobId{}));
    if (!job) return false;
    const absl::StatusOr<const spec::Kind*> kind = spec::FindKind(graph.text(graph.job(*job).kind));
    return kind.ok() && (*kind)->wanted_checkpoints != nullptr;
  };
  WantedEpochs wanted;
  for (const core::Job::Consumer& consumer : graph.job(training).consumers) {
    const core::Job& job = graph.job(consumer.job);
    if (job.names.empty() && !job.running) continue;
    wanted.Add(WantedThrough(
        graph.text(job.uses[consumer.use].output), [&] { return ledger.db.Recipe(consumer.job); },
        is_chooser));
  }
  return wanted;
}

struct UnfinishedTraining {
  std::string id;
  WantedEpochs spared;  // What its file says now.
  WantedEpochs wanted;  // What the jobs that are left want.
};
using UnfinishedTrainings = std::map<core::JobIndex, UnfinishedTraining>;

UnfinishedTrainings FindUnfinishedTrainings(const core::Graph& graph) {
  UnfinishedTrainings trainings;
  for (const core::Experiment& experiment : graph.experiments()) {
    if (experiment.counts[core::State::kDone] == experiment.names.size()) continue;
    for (const db::JobName& name : experiment.names) {
      if (name.length == 0 || graph.job(name.job).state == core::State::kDone) continue;
      trainings[name.job].id = graph.job(name.job).id.ToHex();
    }
  }
  return trainings;
}

absl::Status NarrowWantedEpochs(Engine& engine) {
  const Store& store = engine.store();
  UnfinishedTrainings trainings;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    trainings = FindUnfinishedTrainings(ledger.graph());
    return absl::OkStatus();
  }));
  for (auto& [job, training] : trainings) {
    training.spared = store.ReadWantedEpochs(training.id);
  }
  std::erase_if(trainings, [](const auto& entry) { return entry.second.spared == WantedEpochs(); });
  if (trainings.empty()) return absl::OkStatus();
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    for (auto& [job, training] : trainings) training.wanted = WantedByLiveJobs(ledger, job);
    return absl::OkStatus();
  }));
  std::erase_if(trainings,
                [](const auto& entry) { return entry.second.spared == entry.second.wanted; });
  if (trainings.empty()) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(const HeldInputs held, store.ReadAllHeldInputs());
  for (auto& [job, training] : trainings) {
    // An input that leads into the training may be any of the epochs that were named.
    const std::string inside = AttemptPaths::JobFolder(training.id).native() + "/";
    const auto attempt = held.attempts.lower_bound(inside);
    if (attempt != held.attempts.end() && attempt->starts_with(inside)) {
      training.wanted.Add({.epochs = training.spared.epochs});
    }
    if (training.wanted == training.spared) continue;
    CAIRN_RETURN_IF_ERROR(store.SetWantedEpochs(training.id, training.wanted));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RecordWantedEpochs(const Store& store, const spec::CompiledExperiment& experiment) {
  std::map<uint32_t, WantedEpochs> by_training;
  for (const CompiledJob& job : experiment.jobs) {
    const auto is_chooser = [&](const std::string& id) {
      return std::ranges::any_of(job.uses, [&](const spec::CompiledUse& use) {
        const CompiledJob& producer = experiment.jobs[use.producer];
        return producer.kind->wanted_checkpoints != nullptr && producer.id.ToHex() == id;
      });
    };
    for (const spec::CompiledUse& use : job.uses) {
      if (experiment.jobs[use.producer].length == 0) continue;
      const WantedEpochs wanted =
          WantedThrough(use.output, [&] { return std::string(job.recipe); }, is_chooser);
      if (wanted != WantedEpochs()) by_training[use.producer].Add(wanted);
    }
  }
  for (const auto& [training, wanted] : by_training) {
    CAIRN_RETURN_IF_ERROR(store.AddWantedEpochs(experiment.jobs[training].id.ToHex(), wanted));
  }
  return absl::OkStatus();
}

void WithdrawUnwantedEpochs(Engine& engine) {
  static std::mutex one_at_a_time;
  const std::lock_guard turn(one_at_a_time);
  // A submission that is under way may want epochs that the ledger does not know of yet. It can
  // take minutes, so this does not wait for it. It calls this function itself when it ends.
  const std::unique_lock no_submissions(engine.store_mutex(), std::try_to_lock);
  if (no_submissions) NarrowWantedEpochs(engine).IgnoreError();
}

}  // namespace cairn::server

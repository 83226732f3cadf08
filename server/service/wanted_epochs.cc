#include "server/service/wanted_epochs.h"

#include <map>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/wanted_epochs.h"

namespace cairn::server {
namespace {

using formats::WantedEpochs;
using spec::CompiledJob;
using spec::Json;

WantedEpochs WantedOfFolder(const spec::CompiledExperiment& experiment, const CompiledJob& job) {
  // A job that does not say what it wants, such as a script, may read any of them.
  if (job.kind->wanted_checkpoints == nullptr) return {.all = true};
  const absl::StatusOr<spec::Recipe> recipe = spec::Recipe::Parse(job.recipe);
  if (!recipe.ok()) return {.all = true};
  const spec::CheckpointChoice choice = job.kind->wanted_checkpoints(recipe->params);
  // An epoch that another job has chosen is spared on that job's account.
  const auto is_chosen = [&](const Json& reference) {
    return std::ranges::any_of(job.uses, [&](const spec::CompiledUse& use) {
      const CompiledJob& producer = experiment.jobs[use.producer];
      return producer.kind->wanted_checkpoints != nullptr && reference.is_object() &&
             reference.value("$job", "") == producer.id;
    });
  };
  WantedEpochs wanted = {.best = choice.best, .all = choice.all};
  for (const Json& epoch : choice.epochs) {
    if (epoch.is_number()) wanted.epochs.insert(epoch.get<int64_t>());
    wanted.all = wanted.all || !(epoch.is_number() || is_chosen(epoch));
  }
  return wanted;
}

}  // namespace

absl::Status RecordWantedEpochs(const Workspace& workspace,
                                const spec::CompiledExperiment& experiment) {
  std::map<uint32_t, WantedEpochs> by_training;
  for (const CompiledJob& job : experiment.jobs) {
    for (const spec::CompiledUse& use : job.uses) {
      if (experiment.jobs[use.producer].length == 0) continue;
      std::string_view output = spec::NameWithoutLength(use.output);
      if (output == "model_dir") by_training[use.producer].Add(WantedOfFolder(experiment, job));
      if (absl::ConsumePrefix(&output, "checkpoints.")) {
        by_training[use.producer].epochs.insert(ParseInteger(output).value_or(1));
      }
    }
  }
  for (const auto& [training, wanted] : by_training) {
    CAIRN_RETURN_IF_ERROR(formats::AddWantedEpochs(
        workspace.store() / AttemptPaths::JobFolder(experiment.jobs[training].id), wanted));
  }
  return absl::OkStatus();
}

}  // namespace cairn::server

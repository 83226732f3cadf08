// Kinds that pick and average checkpoints, whichever trainer wrote them.
#include "base/status.h"
#include "proto/spec/kinds/families.h"

namespace cairn::spec {
namespace {

Param ModelDir() { return Path("model_dir", "The folder with a training's epoch.NNN files"); }
Param LearningRates() { return Path("learning_rates", "That training's file of scores"); }
Param Key() { return String("key", "The score to sort by, such as dev_loss_ctc"); }
Param OnlySaved() {
  return Bool("only_saved", "Pass over epochs that have no checkpoint, instead of failing")
      .Default(false);
}

std::vector<Param> RankingParams() {
  return {ModelDir(), LearningRates(), Key(),
          Int("index", "The place in that order: 0 is the lowest score, -1 the highest").Default(0),
          OnlySaved()};
}

// The `count` + `more` checkpoints with the lowest scores. If `count` is still a reference, or
// counts from the highest score, any checkpoint could be chosen, so all are wanted.
CheckpointChoice Lowest(const Json& count, int64_t more) {
  if (!count.is_number() || count < 0) return {.all = true};
  return {.best = count.get<int64_t>() + more};
}

CheckpointChoice WantedForRanking(const Json& params) { return Lowest(params["index"], 1); }

CheckpointChoice WantedForAverage(const Json& params) {
  if (!params["best"].is_null()) return Lowest(params["best"], 0);
  return {.epochs = std::vector<Json>(params["epochs"].begin(), params["epochs"].end())};
}

std::vector<ScoreUse> SortingScore(const Json& params) {
  return {{"key", params["key"], params["learning_rates"]}};
}

Kind BestEpochKind() {
  return {
      .name = "best_epoch",
      .help = "Find a training's best epoch",
      .program = "cairn-task",
      .params = RankingParams(),
      .outputs = {ValueOutput("epoch", "The chosen epoch")},
      .wanted_checkpoints = WantedForRanking,
      .used_scores = SortingScore,
  };
}

Kind BestCheckpointKind() {
  return {
      .name = "best_checkpoint",
      .help = "Keep the checkpoint of a training's best epoch",
      .program = "cairn-task",
      .params = RankingParams(),
      .outputs =
          {
              FileOutput("checkpoint", "model/best",
                         "A file in the format of that epoch's, or a TensorFlow prefix"),
              FileOutput("model_dir", "model", "The folder with all of its files"),
              ValueOutput("epoch", "The chosen epoch"),
          },
      .wanted_checkpoints = WantedForRanking,
      .used_scores = SortingScore,
  };
}

absl::Status CheckAverage(const Json& params) {
  const auto given = [&](const char* name) { return !params[name].is_null(); };
  if (given("checkpoints") + given("epochs") + given("best") != 1) {
    return Invalid("checkpoints: give exactly one of `checkpoints`, `epochs` and `best`");
  }
  if (given("model_dir") == given("checkpoints")) {
    return Invalid("model_dir: `epochs` and `best` need it, and `checkpoints` does not take it");
  }
  for (const char* name : {"learning_rates", "key"}) {
    if (given(name) != given("best")) {
      return Invalid(name, ": `best` needs it, and nothing else takes it");
    }
  }
  if (params["only_saved"] == true && !given("best")) {
    return Invalid("only_saved: applies only to `best`");
  }
  return absl::OkStatus();
}

Kind AverageCheckpointsKind() {
  return {
      .name = "average_checkpoints",
      .help = "Average the weights of several checkpoints",
      .program = "cairn-task",
      .revision = 2,
      .params =
          {
              List("checkpoints", "Files, or folders that Hugging Face's libraries saved",
                   Path("", ""))
                  .AtLeast(1)
                  .Optional(),
              ModelDir().Optional(),
              List("epochs", "Average these epochs of model_dir", Int("", "").AtLeast(1))
                  .AtLeast(1)
                  .Optional(),
              Int("best", "Average this many epochs of model_dir: those with the lowest `key`")
                  .AtLeast(1)
                  .Optional(),
              LearningRates().Optional(),
              Key().Optional(),
              OnlySaved(),
          },
      .outputs =
          {
              FileOutput("checkpoint", "model/average",
                         "A file for torch.load, or a TensorFlow prefix"),
              FileOutput("model_dir", "model", "The folder with all of its files"),
          },
      .check = CheckAverage,
      .wanted_checkpoints = WantedForAverage,
      .used_scores = SortingScore,
  };
}

}  // namespace

std::vector<Kind> CheckpointKinds() {
  return {BestEpochKind(), BestCheckpointKind(), AverageCheckpointsKind()};
}

}  // namespace cairn::spec

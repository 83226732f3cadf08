// The kinds of the built-in trainer. Their larger parameters are declared in proto/spec/training.
#include "base/status.h"
#include "proto/spec/kinds/families.h"
#include "proto/spec/training/losses.h"
#include "proto/spec/training/parts.h"
#include "proto/spec/training/python_code.h"

namespace cairn::spec {
namespace {

constexpr int kKeepLast = 2;
constexpr int kKeepBest = 4;

absl::Status CheckTrain(const Json& params) {
  const Json& model = params["model"];
  const Json& layers = model["layers"];
  // A Python step comes by way of `captured`, also if the model is built in.
  const bool has_step = params["loss"]["type"] == "python";
  const bool is_captured = !model["captured"].is_null() && !(has_step && !layers.is_null());
  if (!layers.is_null() + !model["python"].is_null() + is_captured != 1) {
    return Invalid("model: give one of `layers`, `python` and `captured`");
  }
  if (model["python"].is_null() && !model["args"].empty()) {
    return Invalid("model: `args` are for the function in `python`");
  }
  CAIRN_RETURN_IF_ERROR(CheckLayers(params));
  CAIRN_RETURN_IF_ERROR(CheckOptimizer(params));
  CAIRN_RETURN_IF_ERROR(CheckData(params));
  CAIRN_RETURN_IF_ERROR(CheckSets(params));
  CAIRN_RETURN_IF_ERROR(CheckDevWer(params));
  CAIRN_RETURN_IF_ERROR(CheckLoss(params));
  if (params["keep_epochs"].is_null() &&
      (params["keep_last"] != kKeepLast || params["keep_best"] != kKeepBest)) {
    return Invalid(
        "keep_epochs: keep_last and keep_best apply to clean-up, which keep_epochs turns on; it "
        "may be []");
  }
  return absl::OkStatus();
}

Kind TrainKind() {
  return {
      .name = "train",
      .help = "Train a speech model",
      .program = "cairn-torch",
      .revision = 2,
      .params =
          {
              Path("train",
                   "What to learn from: features, a RETURNN HDF file or, with a front_end, a "
                   "corpus")
                  .Optional()
                  .ManifestWith("front_end"),
              Path("dev", "The same, to evaluate on after each epoch")
                  .Optional()
                  .ManifestWith("front_end"),
              TrainSets(),
              DevSets(),
              Bool("dev_wer", "Also score each dev set's word error rate, with a greedy search")
                  .Default(false),
              Record(
                  "model", "The network: built-in layers, or a PyTorch module",
                  {
                      List("layers", "In order; a linear layer onto the labels is added", Layer())
                          .Optional(),
                      PythonFunction().Optional(),
                      PythonArguments(),
                      Path("captured", "A `capture` job's model; `python` adds such a job")
                          .Optional(),
                  }),
              Record("start_from", "Start from another training's weights",
                     {
                         Path("checkpoint", "A torch checkpoint"),
                         List("except",
                              "Layers or weights that start afresh, such as output or layers.3",
                              String("", ""))
                             .Default(Json::array()),
                     })
                  .Optional(),
              FrontEnd(),
              SpeedPerturbation(),
              Labels(),
              Loss(),
              Optimizer(),
              Float("learning_rate", "The rate that the schedule scales").Default(1e-3).AtLeast(0),
              Schedule(),
              Int("warmup_steps",
                  "On top of the schedule, the rate rises from 0 over so many updates")
                  .Default(0)
                  .AtLeast(0),
              Float("max_gradient_norm", "A longer gradient is scaled down to this length")
                  .AtLeast(1e-30)
                  .Optional(),
              Batch(),
              Int("accumulate_batches", "Batches for each update").Default(1).AtLeast(1),
              Int("sub_epochs", "So many epochs together see the training data once")
                  .Default(1)
                  .AtLeast(1),
              Int("average_every",
                  "Ranks average their weights after so many updates, instead of their gradients "
                  "in each")
                  .AtLeast(1)
                  .Optional(),
              Choice("precision", "bfloat16 uses autocast; the weights stay float32",
                     {"float32", "bfloat16"})
                  .Default("float32"),
              Choice("non_finite",
                     "What a loss or gradient that is NaN or infinite does to the training",
                     {"stop", "skip"})
                  .Default("stop"),
              SpecAugment(),
              MovingAverage(),
              EarlyStopping(),
              Int("seed", "Decides the first weights, the order, masks and dropout").Default(1),
              Int("num_epochs", "How far to train; raising it continues the same job")
                  .Default(1)
                  .AtLeast(1)
                  .Unhashed(),
              Int("save_interval", "Save every so many epochs, and the last")
                  .Default(1)
                  .AtLeast(1)
                  .Unhashed(),
              Float("save_minutes",
                    "Within an epoch, save so often what a new attempt resumes from")
                  .Default(15.0)
                  .AtLeast(0.001)
                  .Unhashed(),
              List(
                  "keep_epochs",
                  "Turns clean-up on, which spares these; only they and the last are `checkpoints`",
                  Int("", "").AtLeast(1))
                  .Optional()
                  .Unhashed(),
              Int("keep_last", "Clean-up also spares so many of the latest")
                  .Default(kKeepLast)
                  .AtLeast(1)
                  .Unhashed(),
              Int("keep_best", "And so many of the lowest in each score")
                  .Default(kKeepBest)
                  .AtLeast(0)
                  .Unhashed(),
          },
      .outputs =
          {
              FileOutput("model_dir", "models", "The folder of epoch.NNN.pt files"),
              FileOutput("learning_rates", "learning_rates", "Each epoch's rate and scores"),
              FileOutput("checkpoint", "checkpoint.pt", "The last epoch's checkpoint"),
              PartsOutput("checkpoints", "Each epoch's checkpoint, usable as soon as it exists"),
          },
      .length_param = "num_epochs",
      .uses_gpus = true,
      .uses_ranks = true,
      .environment_use = EnvironmentUse::kForModels,
      .takes_python_model = true,
      .capture_kind = "capture",
      .check = CheckTrain,
      .used_scores = WatchedScores,
      .check_score = CheckTrainingsScore,
  };
}

Kind CaptureKind() {
  return {
      .name = "capture",
      .help = "Check a PyTorch module and a step, and make graphs of the module if they are exact",
      .program = "cairn-torch",
      .revision = 2,
      .params =
          {
              Record("model", "The module", {PythonFunction(), PythonArguments(), PythonFolder()})
                  .Optional(),
              Path("train", "The training's data, which decides the sizes and the labels")
                  .Optional()
                  .ManifestWith("front_end"),
              Path("dev", "Its dev data").Optional().ManifestWith("front_end"),
              TrainSets(),
              DevSets(),
              FrontEnd(),
              SpeedPerturbation(),
              Labels(),
              Loss(),
              Int("seed", "Decides the first weights").Default(1),
          },
      .outputs = {FileOutput("model", "model", "For `train`, as model.captured")},
      .environment_use = EnvironmentUse::kForModels,
      .takes_python_model = true,
      .check =
          [](const Json& params) {
            if (params["model"].is_null() && params["loss"]["type"] != "python")
              return Invalid("model: give a module, or a Python step as the loss");
            CAIRN_RETURN_IF_ERROR(CheckSets(params));
            return CheckData(params);
          },
  };
}

}  // namespace

std::vector<Kind> TrainKinds() { return {TrainKind(), CaptureKind()}; }

}  // namespace cairn::spec

// The built-in trainer.
#include "base/status.h"
#include "proto/spec/kinds.h"

namespace cairn::spec {
namespace {

Param Fraction(std::string name, std::string help, double default_value) {
  return Float(std::move(name), std::move(help)).Default(default_value).AtLeast(0).AtMost(1);
}

Param Layer() {
  return Variant(
      "", "",
      {
          Record("normalize", "Remove the training data's mean and variance; the first layer only",
                 {}),
          Record("stack", "Join neighbouring frames into one, which shortens the sequence",
                 {Int("frames", "How many").AtLeast(1)}),
          Record("linear", "An affine map of each frame",
                 {
                     Int("units", "The output's size").AtLeast(1),
                     Choice("activation", "Applied after it",
                            {"none", "relu", "gelu", "silu", "tanh", "sigmoid"})
                         .Default("none"),
                 }),
          Record("dropout", "Zero values at random while training",
                 {Float("rate", "The share that is dropped").AtLeast(0).AtMost(0.99)}),
          Record("lstm", "One LSTM layer",
                 {
                     Int("units", "The state's size in each direction").AtLeast(1),
                     Bool("bidirectional", "Also read backwards, which doubles the output")
                         .Default(true),
                 }),
      });
}

Param Labels() {
  return Variant("labels", "What the model's outputs stand for",
                 {
                     Record("characters", "The characters of the training transcripts", {}),
                     Record("words", "The words of the training transcripts", {}),
                 })
      .Default({{"type", "characters"}});
}

Param Adam(std::string name, std::string help, double weight_decay) {
  return Record(
      std::move(name), std::move(help),
      {
          Float("beta1", "Decay of the gradient's mean").Default(0.9).AtLeast(0).AtMost(0.999999),
          Float("beta2", "Decay of its square's mean").Default(0.999).AtLeast(0).AtMost(0.999999),
          Float("epsilon", "Added to the denominator").Default(1e-8).AtLeast(1e-30),
          Float("weight_decay", "Applies to every weight").Default(weight_decay).AtLeast(0),
      });
}

Param Optimizer() {
  return Variant("optimizer", "How gradients change the weights",
                 {Adam("adam", "As torch.optim.Adam", 0.0),
                  Adam("adamw", "As torch.optim.AdamW", 0.01)})
      .Default({{"type", "adam"}});
}

Param Schedule() {
  return Variant(
             "schedule", "How the learning rate changes",
             {
                 Record("constant", "It stays at learning_rate", {}),
                 Record("one_cycle", "It rises to learning_rate and falls again, linearly by step",
                        {
                            Int("epochs", "The cycle's length; later epochs keep the final rate")
                                .AtLeast(1),
                            Fraction("peak_at", "The share of the cycle that rises", 0.3),
                            Fraction("initial_factor", "The first rate over learning_rate", 0.04),
                            Fraction("final_factor", "The last rate over learning_rate", 0.01),
                        }),
             })
      .Default({{"type", "constant"}});
}

Param Batch() {
  return Record(
      "batch", "How sequences are grouped",
      {
          Int("max_sequences", "The most sequences in a batch").Default(32).AtLeast(1),
          Int("max_frames", "The most frames in a batch, padding included").AtLeast(1).Optional(),
          Int("sort_window", "Shuffled sequences are sorted by length in runs of this many")
              .Default(1024)
              .AtLeast(1),
      });
}

Param SpecAugment() {
  return Record("spec_augment", "Mask parts of each training sequence; {} takes the defaults",
                {
                    Int("time_masks", "Masked spans of frames").Default(2).AtLeast(0),
                    Int("max_time_width", "The most frames in a span").Default(20).AtLeast(0),
                    Fraction("max_time_fraction", "A span's largest share of the sequence", 0.2),
                    Int("feature_masks", "Masked bands of features").Default(2).AtLeast(0),
                    Int("max_feature_width", "The most features in a band").Default(8).AtLeast(0),
                })
      .Optional();
}

absl::Status CheckTrain(const Json& params) {
  const Json& layers = params["model"]["layers"];
  for (size_t i = 1; layers.is_array() && i < layers.size(); ++i) {
    if (layers[i].value("type", "") == "normalize") {
      return Invalid("model: `normalize` measures the features, so it must be the first layer");
    }
  }
  return absl::OkStatus();
}

Kind TrainKind() {
  return {
      .name = "train",
      .help = "Train a speech model",
      .program = "cairn-torch",
      .params =
          {
              Path("train", "The features to learn from"),
              Path("dev", "The features to evaluate on after each epoch").Optional(),
              Record(
                  "model", "The network",
                  {List("layers", "In order; a linear layer onto the labels is added", Layer())}),
              Labels(),
              Optimizer(),
              Float("learning_rate", "The rate that the schedule scales").Default(1e-3).AtLeast(0),
              Schedule(),
              Float("max_gradient_norm", "A longer gradient is scaled down to this length")
                  .AtLeast(1e-30)
                  .Optional(),
              Batch(),
              SpecAugment(),
              Int("seed", "Decides the first weights, the order, masks and dropout").Default(1),
              Int("num_epochs", "How far to train; raising it continues the same job")
                  .Default(1)
                  .AtLeast(1)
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
      .check = CheckTrain,
  };
}

}  // namespace

std::vector<Kind> TrainKinds() { return {TrainKind()}; }

}  // namespace cairn::spec

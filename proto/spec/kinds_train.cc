// The built-in trainer.
#include "base/status.h"
#include "proto/spec/kinds.h"

namespace cairn::spec {
namespace {

constexpr int kKeepLast = 2;
constexpr int kKeepBest = 4;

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
          Record("embedding",
                 "A vector for each class; the first layer, if the frames are class indices",
                 {Int("units", "The vector's size").AtLeast(1)}),
          Record("layer_norm", "Normalise each frame", {}),
          Record("batch_norm", "Normalise each value over the batch, padding excluded", {}),
          Record("conv_subsampling",
                 "Convolutions that each halve time and features, then a linear layer",
                 {
                     Int("units", "The output's size").AtLeast(1),
                     Int("convolutions", "How many; two shorten the sequence to a quarter")
                         .Default(2)
                         .AtLeast(1)
                         .AtMost(6),
                     Int("channels", "Of each convolution").Default(64).AtLeast(1),
                 }),
          Record("conformer", "Conformer blocks with relative positions, as wide as their input",
                 {
                     Int("blocks", "How many").Default(1).AtLeast(1),
                     Int("heads", "Of the attention").Default(4).AtLeast(1),
                     Int("expansion", "How much wider the feed-forward layers are")
                         .Default(4)
                         .AtLeast(1),
                     Int("kernel_size", "Of the depthwise convolution; odd").Default(31).AtLeast(1),
                     Choice("conv_norm", "What follows that convolution", {"layer", "batch"})
                         .Default("layer"),
                     Float("dropout", "After each part").Default(0.1).AtLeast(0).AtMost(0.99),
                     Float("attention_dropout", "On the attention weights")
                         .Default(0.0)
                         .AtLeast(0)
                         .AtMost(0.99),
                 }),
      });
}

Param Labels() {
  return Variant("labels", "What the model's outputs stand for",
                 {
                     Record("characters", "The characters of the training transcripts", {}),
                     Record("words", "The words of the training transcripts", {}),
                     Record("sentencepiece", "The pieces of a SentencePiece model",
                            {Path("model", "Its .model file")}),
                     Record("classes", "The class indices in HDF data",
                            {String("stream", "The stream that holds them").Default("classes")}),
                     Record("alignments",
                            "The class indices in other HDF files, such as `align` writes",
                            {Path("train", "For the training data"),
                             Path("dev", "For the dev data").Optional()}),
                 })
      .Default({{"type", "characters"}});
}

Param Loss() {
  return Variant(
             "loss", "What is minimised",
             {
                 Record("ctc",
                        "Connectionist temporal classification, with the blank as the last output",
                        {}),
                 Record("full_sum",
                        "The sum over all paths through a left-to-right HMM of the labels",
                        {
                            Int("states_per_label", "Each is an output of the model")
                                .Default(1)
                                .AtLeast(1)
                                .AtMost(100),
                            Float("loop_probability", "Of staying in a state")
                                .Default(0.5)
                                .AtLeast(0.001)
                                .AtMost(0.999),
                            Choice("silence",
                                   "Where a path may be silent: nowhere, at its ends, or between "
                                   "labels too",
                                   {"none", "edges", "between"})
                                .Default("edges"),
                        }),
                 Record("cross_entropy", "Against one class for each frame",
                        {
                            Int("chunk_size", "Train on chunks of this many input frames")
                                .AtLeast(1)
                                .Optional(),
                            Int("chunk_step",
                                "Frames from one chunk's start to the next; by default chunk_size")
                                .AtLeast(1)
                                .Optional(),
                        }),
             })
      .Default({{"type", "ctc"}});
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

Param Newbob(const std::string& name, std::string help) {
  std::vector<Param> fields = {
      String("key", "The score to watch; by default the dev loss, else the training loss")
          .Optional(),
      Float("threshold", "The rate decays if the change is above this").Default(-0.01),
      Float("decay", "Its factor then").Default(0.5).AtLeast(0).AtMost(1),
      Float("growth", "Its factor otherwise").Default(1.0).AtLeast(1),
      Float("min_learning_rate", "Where decay ends").Default(0.0).AtLeast(0),
      Int("min_epochs_per_rate", "A rate lasts at least so long").Default(1).AtLeast(1),
  };
  if (name != "newbob_abs") {
    fields.push_back(
        Bool("divide_by_old", "The change is relative to the older score, not the newer")
            .Default(false));
  }
  if (name == "newbob_multi_epoch") {
    fields.insert(
        fields.end(),
        {
            Int("epochs", "How many of the latest changes are averaged").Default(5).AtLeast(1),
            Int("update_interval", "Epochs between decisions; by default `epochs`")
                .AtLeast(1)
                .Optional(),
            Float("growth_threshold", "The rate grows only below this; by default `threshold`")
                .Optional(),
        });
  }
  return Record(name, std::move(help), std::move(fields));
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
                 Record(
                     "piecewise",
                     "Straight lines between points, by step; level before and after them",
                     {List(
                          "points", "In the order of their epochs",
                          Record("", "",
                                 {Float("epoch", "Epochs done, from 0").AtLeast(0),
                                  Float("factor", "The rate there over learning_rate").AtLeast(0)}))
                          .AtLeast(1)}),
                 Newbob(
                     "newbob",
                     "It decays when a score's relative change from the epoch before is too small"),
                 Newbob("newbob_abs", "The same with the absolute change"),
                 Newbob("newbob_multi_epoch",
                        "The same with the mean relative change over several epochs"),
             })
      .Default({{"type", "constant"}});
}

Param Batch() {
  return Record(
      "batch", "How sequences are grouped",
      {
          Int("max_sequences", "The most sequences in a batch, over all ranks")
              .Default(32)
              .AtLeast(1),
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
  const Json& model = params["model"];
  const Json& layers = model["layers"];
  if (!layers.is_null() + !model["python"].is_null() + !model["captured"].is_null() != 1) {
    return Invalid("model: give one of `layers`, `python` and `captured`");
  }
  if (model["python"].is_null() && !model["args"].empty()) {
    return Invalid("model: `args` are for the function in `python`");
  }
  for (size_t i = 1; layers.is_array() && i < layers.size(); ++i) {
    if (layers[i].value("type", "") == "normalize") {
      return Invalid("model: `normalize` measures the features, so it must be the first layer");
    }
    if (layers[i].value("type", "") == "embedding") {
      return Invalid("model: `embedding` reads the input's classes, so it must be the first layer");
    }
  }
  const Json& labels = params["labels"];
  const Json& loss = params["loss"];
  if (labels["type"] == "alignments" && labels["dev"].is_null() != params["dev"].is_null()) {
    return Invalid("labels: give alignments for `dev` if there is dev data, and only then");
  }
  if (loss["type"] == "cross_entropy") {
    if (labels["type"] != "alignments" && labels["type"] != "classes") {
      return Invalid("loss: cross_entropy needs labels of the type `alignments` or `classes`");
    }
    if (loss["chunk_size"].is_null() && !loss["chunk_step"].is_null()) {
      return Invalid("loss: chunk_step needs chunk_size");
    }
  } else if (labels["type"] == "alignments") {
    return Invalid("labels: alignments are for the loss `cross_entropy`");
  }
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
              Path("train", "The features, or the RETURNN HDF file, to learn from"),
              Path("dev", "The same, to evaluate on after each epoch").Optional(),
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
              Int("seed", "Decides the first weights, the order, masks and dropout").Default(1),
              Int("num_epochs", "How far to train; raising it continues the same job")
                  .Default(1)
                  .AtLeast(1)
                  .Unhashed(),
              Int("save_interval", "Save every so many epochs, and the last")
                  .Default(1)
                  .AtLeast(1)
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
      .check = CheckTrain,
  };
}

Kind CaptureKind() {
  return {
      .name = "capture",
      .help = "Turn a PyTorch module into graphs that `train` runs without Python",
      .program = "cairn-torch",
      .revision = 2,
      .params =
          {
              Record("model", "The module", {PythonFunction(), PythonArguments(), PythonFolder()}),
              Path("train", "The training's features, which decide the sizes and the labels"),
              Path("dev", "Its dev features").Optional(),
              Labels(),
              Loss(),
              Int("seed", "Decides the first weights").Default(1),
          },
      .outputs = {FileOutput("model", "model", "For `train`, as model.captured")},
  };
}

}  // namespace

std::vector<Kind> TrainKinds() { return {TrainKind(), CaptureKind()}; }

}  // namespace cairn::spec

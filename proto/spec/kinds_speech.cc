// Kinds that apply a model to speech.
#include <algorithm>

#include "base/status.h"
#include "proto/spec/kinds.h"
#include "proto/spec/train_params.h"

namespace cairn::spec {
namespace {

// The parameters of a job that applies a model.
std::vector<Param> ApplyingParams(std::vector<Param> more) {
  more.insert(
      more.begin(),
      {
          Path("checkpoint", "From a `train` job, also by way of picking or averaging").Optional(),
          Path("model", "Instead, what onnx_export made of such a checkpoint").Optional(),
          Path("features", "Computed with the settings that the model was trained on").Optional(),
          Manifest("corpus", "Instead, a corpus, or a manifest to read in place").Optional(),
          TrustCode(),
      });
  return more;
}

// The same, for a job that seeks a path through the model's outputs.
std::vector<Param> ScoringParams(std::vector<Param> more) {
  more.insert(
      more.begin(),
      {
          Float("prior_scale", "The scores are divided by the outputs' prior to this power")
              .Default(0.0)
              .AtLeast(0),
          Path("prior_features", "The prior is the model's mean output on these").Optional(),
          Manifest("prior_corpus", "Or on this").Optional(),
      });
  return ApplyingParams(std::move(more));
}

int CountGiven(const Json& params, std::initializer_list<const char*> names) {
  return static_cast<int>(std::ranges::count_if(
      names, [&](const char* name) { return !params.value(name, Json()).is_null(); }));
}

absl::Status CheckApplying(const Json& params) {
  if (CountGiven(params, {"checkpoint", "model"}) != 1)
    return Invalid("checkpoint: give either `checkpoint` or an ONNX `model`");
  if (CountGiven(params, {"features", "corpus"}) != 1)
    return Invalid("features: give either `features` or `corpus`");
  return absl::OkStatus();
}

absl::Status CheckScoring(const Json& params) {
  const int priors = CountGiven(params, {"prior_features", "prior_corpus", "prior_scores"});
  if (CountGiven(params, {"scores"}) == 1) {
    if (CountGiven(params, {"checkpoint", "model", "features", "corpus"}) > 0)
      return Invalid("scores: they take the place of the model and its data; leave those out");
    if (priors != CountGiven(params, {"prior_scores"}) ||
        (params["prior_scale"] != 0 && priors == 0))
      return Invalid("prior_scale: without a model, the prior comes from prior_scores");
    return absl::OkStatus();
  }
  CAIRN_RETURN_IF_ERROR(CheckApplying(params));
  if (priors > 1) return Invalid("prior_scale: give only one source of the prior");
  if (params["prior_scale"] != 0 && priors == 0) {
    return Invalid("prior_scale: needs prior_features or prior_corpus, usually the training data");
  }
  return absl::OkStatus();
}

Param SearchCtcWeight() {
  return Float("ctc_weight",
               "For an attention model, CTC's share of the scores; by default as in training")
      .AtLeast(0)
      .AtMost(1)
      .Optional();
}

Param SearchMaxLength() {
  return Int("max_length",
             "For an attention model, the most labels; by default 10 and two for each encoded "
             "frame")
      .AtLeast(1)
      .Optional();
}

Param SearchLabelsPerFrame() {
  return Int("max_labels_per_frame",
             "For a transducer, the most on one frame; by default what its pruning allows, or 16")
      .AtLeast(1)
      .AtMost(1000)
      .Optional();
}

Kind RecognizeKind() {
  return {
      .name = "recognize",
      .help = "Transcribe speech with a CTC, transducer or attention model",
      .program = "cairn-torch",
      .params = ScoringParams(
          {Path("scores", "A `forward` job's, in place of the model and its data").Optional(),
           Path("prior_scores", "The prior is their mean; they too are a `forward` job's")
               .Optional(),
           Variant("search", "How the labels are found",
                   {
                       Record("greedy", "The best output of each frame or step",
                              {SearchLabelsPerFrame(), SearchCtcWeight(), SearchMaxLength()}),
                       Record("beam", "Prefix beam search",
                              {Int("size", "The prefixes kept after each frame or step")
                                   .Default(16)
                                   .AtLeast(1),
                               SearchLabelsPerFrame(), SearchCtcWeight(), SearchMaxLength(),
                               Float("length_exponent",
                                     "For an attention model, scores are divided by the length to "
                                     "this power; by default 1")
                                   .AtLeast(0)
                                   .AtMost(4)
                                   .Optional()}),
                   })
               .Default({{"type", "greedy"}})}),
      .outputs = {FileOutput("hypotheses", "hypotheses.jsonl", "Each utterance's id and text")},
      .uses_gpus = true,
      .check = CheckScoring,
  };
}

Kind AlignKind() {
  return {
      .name = "align",
      .help = "Find each frame's output on the best path that spells the transcript",
      .program = "cairn-torch",
      .revision = 2,
      .params = ScoringParams(
          {String("stream", "For a model whose labels are `classes`, their stream in the HDF file")
               .Default("classes"),
           Bool("exact", "Try every path even for hours of speech, which takes quadratic time")
               .Default(false)}),
      .outputs =
          {
              FileOutput("alignments", "alignments.hdf", "A RETURNN HDF file of class indices"),
              FileOutput("ctm", "alignments.ctm", "The words with their times, as NIST has them"),
              ValueOutput("left_out", "How many utterances are too short for their labels"),
          },
      .uses_gpus = true,
      .check = CheckScoring,
  };
}

Kind ForwardKind() {
  return {
      .name = "forward",
      .help = "Store a model's outputs, or what a Python function makes of them",
      .program = "cairn-torch",
      .params = ApplyingParams(
          {Record("transform",
                  "A function of each sequence's outputs [frames, outputs], whose result is stored",
                  {String("python", "FILE:FUNCTION, which returns a tensor or an array"),
                   PythonArguments(), PythonFolder()})
               .Optional()}),
      .outputs = {FileOutput("scores", "scores.hdf", "A RETURNN HDF file of log probabilities")},
      .uses_gpus = true,
      .takes_python_model = true,
      .python_param = "transform",
      .check = CheckApplying,
  };
}

}  // namespace

std::vector<Kind> SpeechKinds() { return {RecognizeKind(), AlignKind(), ForwardKind()}; }

}  // namespace cairn::spec

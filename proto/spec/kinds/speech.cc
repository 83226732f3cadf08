// Kinds that apply a model to speech.
#include <algorithm>

#include "base/status.h"
#include "proto/spec/kinds/families.h"
#include "proto/spec/training/python_code.h"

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
std::vector<Param> PathSeekingParams(std::vector<Param> more) {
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

absl::Status CheckPathSeeking(const Json& params) {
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

Param BeamSearch() {
  constexpr int kLargestBeam = 10'000'000;
  return Record(
      "beam", "Beam search, also with a lexicon and a language model",
      {Int("size", "The prefixes kept after each frame or step")
           .Default(16)
           .AtLeast(1)
           .AtMost(kLargestBeam),
       Float("threshold",
             "For CTC and full_sum, a prefix whose score is further below the best is dropped")
           .AtLeast(0)
           .Optional(),
       Path("lexicon", "The only words that are recognised; for phonemes, by default the model's")
           .Optional(),
       Path("lm", "An ARPA file, or the checkpoint of a neural language model").Optional(),
       Float("lm_scale", "Multiplies its natural logarithms; by default 1").AtLeast(0).Optional(),
       Choice("lm_unit", "What its tokens are; by default, what most of them look like",
              {"words", "labels"})
           .Optional(),
       Float("word_bonus", "Is added for each word").Default(0.0),
       Float("internal_lm_scale",
             "The language model that the speech model has learnt is taken away with this factor")
           .AtLeast(0)
           .Optional(),
       Path("internal_lm",
            "A model of the training transcripts' labels that stands for it; by default a "
            "transducer or decoder that hears nothing")
           .Optional(),
       Int("nbest", "The most texts that are listed, and rescored, for an utterance")
           .Default(10)
           .AtLeast(1)
           .AtMost(1000),
       Record("rescoring", "Add a further model's scores to those texts, and choose again",
              {Path("lm", "An ARPA file, or the checkpoint of a neural language model"),
               Float("scale", "Multiplies its natural logarithms").Default(1.0).AtLeast(0),
               Float("word_bonus", "Is added for each word").Default(0.0)})
           .Optional(),
       SearchLabelsPerFrame(), SearchCtcWeight(), SearchMaxLength(),
       Float("length_exponent",
             "For an attention model, scores are divided by the length to this power; by default 1")
           .AtLeast(0)
           .AtMost(4)
           .Optional()});
}

absl::Status CheckRecognize(const Json& params) {
  const Json &search = params["search"], &shard = params["shard"];
  if (search.value("lm", Json()).is_null()) {
    if (const Json scale = search.value("lm_scale", Json()); !scale.is_null() && scale != 0)
      return Invalid("search.lm_scale: it needs an `lm`");
    if (CountGiven(search, {"lm_unit"}) > 0) return Invalid("search.lm_unit: it needs an `lm`");
  }
  if (CountGiven(search, {"internal_lm"}) > CountGiven(search, {"internal_lm_scale"}))
    return Invalid("search.internal_lm: it needs an internal_lm_scale");
  if (CountGiven(search, {"rescoring"}) > 0 && search["nbest"] == 1)
    return Invalid("search.nbest: `rescoring` needs several texts to choose from");
  if (shard.is_object() && shard["index"] >= shard["count"])
    return Invalid("shard.index: it counts from 0, so it must be below `count`");
  return CheckPathSeeking(params);
}

Kind RecognizeKind() {
  return {
      .name = "recognize",
      .help = "Transcribe speech with a CTC, full-sum, transducer or attention model",
      .program = "cairn-task",
      .params = PathSeekingParams(
          {Path("scores", "A `forward` job's, in place of the model and its data").Optional(),
           Path("prior_scores", "The prior is their mean; they too are a `forward` job's")
               .Optional(),
           Variant("search", "How the labels are found",
                   {Record("greedy", "The best output of each frame or step",
                           {SearchLabelsPerFrame(), SearchCtcWeight(), SearchMaxLength()}),
                    BeamSearch()})
               .Default({{"type", "greedy"}}),
           Float("frame_seconds",
                 "For word times, if an HDF file does not say: from one of its frames to the "
                 "next")
               .AtLeast(1e-6)
               .Optional(),
           Int("shards", "Spread the data over so many jobs, which gives the same outputs")
               .Default(1)
               .AtLeast(1)
               .AtMost(1000),
           Record(
               "shard", "Search only a part of the data; `shards` adds such jobs",
               {Int("index", "Which, from 0").AtLeast(0), Int("count", "Of how many").AtLeast(1)})
               .Optional()}),
      .outputs =
          {
              FileOutput("hypotheses", "hypotheses.jsonl", "Each utterance's id and text"),
              FileOutput("ctm", "hypotheses.ctm", "Each word's time and confidence"),
              FileOutput("nbest", "nbest.jsonl", "Each utterance's best texts, with their scores"),
          },
      .uses_gpus = true,
      .environment_use = EnvironmentUse::kForModels,
      .sharding = {.merging_kind = "merge_shards", .output = "found"},
      .check = CheckRecognize,
      .more_outputs =
          [](const Json& params) {
            if (params.value("shard", Json()).is_null()) return std::vector<Output>();
            return std::vector{FileOutput("found", "found.jsonl", "All that, for merging")};
          },
  };
}

Kind MergeShardsKind() {
  return {
      .name = "merge_shards",
      .help = "Put together what the shards of a `recognize` job found; `shards` adds this job",
      .program = "cairn-task",
      .params = {List("found", "That output of every shard", Path("", "")).AtLeast(1)},
      .outputs = RecognizeKind().outputs,
  };
}

Kind AlignKind() {
  return {
      .name = "align",
      .help = "Find each frame's output on the best path that spells the transcript",
      .program = "cairn-torch",
      .revision = 2,
      .params = PathSeekingParams(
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
      .environment_use = EnvironmentUse::kForModels,
      .check = CheckPathSeeking,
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
      .environment_use = EnvironmentUse::kForModels,
      .takes_python_model = true,
      .python_param = "transform",
      .check = CheckApplying,
  };
}

}  // namespace

std::vector<Kind> SpeechKinds() {
  return {RecognizeKind(), MergeShardsKind(), AlignKind(), ForwardKind()};
}

}  // namespace cairn::spec

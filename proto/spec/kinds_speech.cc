// Kinds that prepare speech, recognise it and score the result.
#include "base/status.h"
#include "proto/spec/kinds.h"

namespace cairn::spec {
namespace {

absl::Status CheckCorpus(const Json& params) {
  if (params["manifest"].is_null() == params["folder"].is_null()) {
    return Invalid("manifest: give either `manifest` or `folder`");
  }
  return absl::OkStatus();
}

Kind CorpusKind() {
  return {
      .name = "corpus",
      .help = "Check recordings and their transcripts, and store them as one corpus",
      .program = "cairn-task",
      .revision = 2,
      .params =
          {
              Manifest("manifest", "A list of the utterances, or another corpus").Optional(),
              Path("folder", "A folder of audio files, each one utterance named by its path")
                  .Optional(),
              String("include", "Keep only utterances in whose id this regular expression is found")
                  .Optional(),
              String("exclude", "Drop utterances in whose id this regular expression is found")
                  .Optional(),
              String("text_from_id",
                     "A regular expression whose first group finds the transcript in the id")
                  .Optional(),
              Map("replace_words", "What to put for whole words in the transcripts", String("", ""))
                  .Default(Json::object()),
          },
      .outputs =
          {
              FileOutput("corpus", "corpus", "A folder with manifest.jsonl and the audio"),
              ValueOutput("utterances", "How many utterances it has"),
              ValueOutput("seconds", "Their duration in all"),
          },
      .check = CheckCorpus,
  };
}

Kind FeaturesKind() {
  return {
      .name = "features",
      .help = "Compute log-mel features",
      .program = "cairn-task",
      .revision = 2,
      .params =
          {
              Manifest("corpus", "A corpus, or a manifest to read in place"),
              Int("sample_rate", "In Hz; audio at any other rate is converted")
                  .Default(16000)
                  .AtLeast(1000)
                  .AtMost(384000),
              Int("num_mels", "The number of filters").Default(80).AtLeast(1).AtMost(1024),
              Float("window", "A frame's length in seconds")
                  .Default(0.025)
                  .AtLeast(0.002)
                  .AtMost(1),
              Float("hop", "Seconds from one frame to the next")
                  .Default(0.01)
                  .AtLeast(0.001)
                  .AtMost(1),
              Float("min_frequency", "The lowest filter's lower edge in Hz")
                  .Default(0.0)
                  .AtLeast(0),
              Float("max_frequency", "The highest filter's upper edge; by default half the rate")
                  .Optional(),
              Choice("normalize", "What to remove from each utterance, filter by filter",
                     {"none", "mean", "mean_variance"})
                  .Default("none"),
          },
      .outputs = {FileOutput("features", "features", "A folder with the frames and transcripts")},
  };
}

// The parameters of a job that applies a model.
std::vector<Param> ScoringParams(std::vector<Param> more) {
  more.insert(
      more.begin(),
      {
          Path("checkpoint", "From a `train` job, also by way of picking or averaging").Optional(),
          Path("model", "Instead, what onnx_export made of such a checkpoint").Optional(),
          Path("features", "Computed with the settings that the model was trained on"),
          Float("prior_scale", "The scores are divided by the outputs' prior to this power")
              .Default(0.0)
              .AtLeast(0),
          Path("prior_features", "The prior is the model's mean output on these").Optional(),
      });
  return more;
}

absl::Status CheckScoring(const Json& params) {
  if (params["checkpoint"].is_null() == params["model"].is_null()) {
    return Invalid("checkpoint: give either `checkpoint` or an ONNX `model`");
  }
  if (params["prior_scale"] != 0 && params["prior_features"].is_null()) {
    return Invalid("prior_scale: needs prior_features, which are usually the training data");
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
      .help = "Transcribe features with a CTC model",
      .program = "cairn-torch",
      .params = ScoringParams(
          {Variant("search", "How the labels are found",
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
               .Default("classes")}),
      .outputs =
          {
              FileOutput("alignments", "alignments.hdf", "A RETURNN HDF file of class indices"),
              ValueOutput("left_out", "How many utterances are too short for their labels"),
          },
      .uses_gpus = true,
      .check = CheckScoring,
  };
}

Kind ScoreKind() {
  return {
      .name = "score",
      .help = "Count word and character errors",
      .program = "cairn-task",
      .revision = 2,
      .params =
          {
              Path("reference", "A corpus, features or a manifest with the right transcripts"),
              Path("hypotheses", "From `recognize`, or any manifest with the same ids"),
          },
      .outputs =
          {
              ValueOutput("wer", "The word error rate in percent"),
              ValueOutput("cer", "The character error rate in percent, spaces included"),
              ValueOutput("word_errors", "substitutions, insertions, deletions and length"),
              ValueOutput("character_errors", "The same for characters"),
              FileOutput("report", "report.txt", "The totals and every utterance with an error"),
          },
  };
}

}  // namespace

std::vector<Kind> SpeechKinds() {
  return {CorpusKind(), FeaturesKind(), RecognizeKind(), AlignKind(), ScoreKind()};
}

}  // namespace cairn::spec

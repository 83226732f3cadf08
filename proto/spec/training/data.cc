// What a training reads, and how it is batched.
#include "base/status.h"
#include "proto/spec/training/parts.h"

namespace cairn::spec {

namespace {

Param SampleRate() {
  return Int("sample_rate", "In Hz; audio at any other rate is converted")
      .Default(16000)
      .AtLeast(1000)
      .AtMost(384000);
}

Param Normalize(std::string help) {
  return Choice("normalize", std::move(help), {"none", "mean", "mean_variance"}).Default("none");
}

Param ListOfLabels() {
  return Record(
      "list", "Given ones, in the order of the outputs",
      {
          List("labels", "The labels", String("", "")).AtLeast(1).Optional(),
          Path("file", "Or a file of them: one on each line, with or without its number, or JSON")
              .Optional(),
          String("blank", "By default <blank>, <blk>, <pad> or [PAD]; without any, one is added")
              .Optional(),
          Choice("unit",
                 "Whether labels are characters or pieces, of which the longest that fits is "
                 "taken, or whole words",
                 {"characters", "words"})
              .Default("characters"),
          String("word_boundary", "The label between words; by default ▁, the space, <space> or |")
              .Optional(),
      });
}

absl::Status CheckListOfLabels(const Json& labels, const Json& loss) {
  if (labels["labels"].is_null() == labels["file"].is_null())
    return Invalid("labels: give either `labels` or `file`");
  if (labels["unit"] == "words" && !labels["word_boundary"].is_null())
    return Invalid("labels: whole words need no word_boundary; leave it out");
  if (loss["type"] == "full_sum" && !labels["blank"].is_null())
    return Invalid("labels: the loss `full_sum` has no blank; leave it out");
  return absl::OkStatus();
}

}  // namespace

std::vector<Param> LogMelParams(std::vector<Param> first) {
  first.insert(
      first.end(),
      {
          SampleRate(),
          Int("num_mels", "The number of filters").Default(80).AtLeast(1).AtMost(1024),
          Float("window", "A frame's length in seconds").Default(0.025).AtLeast(0.002).AtMost(1),
          Float("hop", "Seconds from one frame to the next").Default(0.01).AtLeast(0.001).AtMost(1),
          Float("min_frequency", "The lowest filter's lower edge in Hz").Default(0.0).AtLeast(0),
          Float("max_frequency", "The highest filter's upper edge; by default half the rate")
              .Optional(),
          Normalize("What to remove from each utterance, filter by filter"),
          Choice("convention", "How frames are cut and filtered; sherpa-onnx needs Kaldi's way",
                 {"plain", "kaldi"})
              .Default("plain"),
      });
  return first;
}

Param FrontEnd() {
  return Variant("front_end", "What the model gets of a corpus's audio",
                 {Record("log_mel", "The frames that `features` computes", LogMelParams({})),
                  Record("waveform", "The samples themselves",
                         {SampleRate(), Normalize("What to remove from each utterance")})})
      .Optional();
}

Param SpeedPerturbation() {
  return List("speed_perturbation",
              "In each epoch, each training utterance is played at one of these speeds",
              Float("", "").AtLeast(0.5).AtMost(2))
      .AtLeast(1)
      .Optional();
}

absl::Status CheckData(const Json& params) {
  const Json &labels = params["labels"], &loss = params["loss"], &front_end = params["front_end"];
  if (labels["type"] == "list") CAIRN_RETURN_IF_ERROR(CheckListOfLabels(labels, loss));
  if (!params["speed_perturbation"].is_null()) {
    if (front_end.is_null()) {
      return Invalid(
          "speed_perturbation: it changes audio, so it needs a corpus and a `front_end`");
    }
    if (labels["type"] == "alignments")
      return Invalid("speed_perturbation: alignments fit only the speed that they were made at");
  }
  if (front_end.is_null()) return absl::OkStatus();
  if (front_end["type"] == "waveform" && !params.value("spec_augment", Json()).is_null())
    return Invalid("spec_augment: it masks features, which a `waveform` lacks; mask in the model");
  if (front_end["normalize"] != "none" && !loss.value("chunk_size", Json()).is_null()) {
    return Invalid(
        "front_end: `normalize` needs whole utterances, and chunk_size cuts them; use the layer "
        "`normalize`");
  }
  return absl::OkStatus();
}

Param Labels() {
  return Variant("labels", "What the model's outputs stand for",
                 {
                     Record("characters", "The characters of the training transcripts", {}),
                     Record("words", "The words of the training transcripts", {}),
                     Record("sentencepiece", "The pieces of a SentencePiece model",
                            {Path("model", "Its .model file")}),
                     Record("subword_nmt", "The pieces of subword-nmt's byte pair encoding",
                            {Path("codes", "Its merges, such as bpe.codes"),
                             Path("vocab",
                                  "RETURNN's dict of pieces and indices, such as "
                                  "bpe.vocab, or subword-nmt's list")}),
                     Record("phonemes", "The phonemes of a lexicon",
                            {Path("lexicon", "In Bliss's, Kaldi's or Sphinx's format"),
                             Bool("word_ends",
                                  "Whether a word's last phoneme is a label of its "
                                  "own, such as AH#")
                                 .Default(false)}),
                     ListOfLabels(),
                     Record("classes", "The class indices in HDF data",
                            {String("stream", "The stream that holds them").Default("classes")}),
                     Record("alignments",
                            "The class indices in other HDF files, such as `align` writes",
                            {Path("train", "For the training data").Optional(),
                             Path("dev", "For the dev data").Optional()}),
                 })
      .Default({{"type", "characters"}});
}

Param Batch() {
  return Record(
      "batch", "How sequences are grouped",
      {
          Int("max_sequences", "The most sequences in a batch, over all ranks")
              .Default(32)
              .AtLeast(1),
          Int("max_frames",
              "The most frames in a batch, padding included; of a `waveform`, the most samples")
              .AtLeast(1)
              .Optional(),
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

}  // namespace cairn::spec

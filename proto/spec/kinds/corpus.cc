// Kinds that prepare speech.
#include "base/status.h"
#include "proto/spec/kinds/families.h"
#include "proto/spec/training/parts.h"

namespace cairn::spec {
namespace {

bool IsEmptyText(const Json& value) {
  return value.is_string() && value.get<std::string>().empty();
}

absl::Status CheckHoldOut(const Json& hold_out) {
  const auto given = [&](const char* name) { return !hold_out[name].is_null(); };
  if (given("share") + given("count") + given("names") != 1)
    return Invalid("hold_out: give exactly one of `share`, `count` and `names`");
  if (const Json& share = hold_out["share"]; share.is_number() && (share <= 0 || share >= 1))
    return Invalid("hold_out.share: must lie between 0 and 1, as 0.1 does for a tenth");
  if (given("names") && hold_out["seed"] != 0)
    return Invalid("hold_out.seed: nothing is drawn when `names` are given; remove it");
  return absl::OkStatus();
}

absl::Status CheckCorpus(const Json& params) {
  const auto given = [&](const char* name) { return !params[name].is_null(); };
  if (given("manifest") + given("folder") + given("join") != 1) {
    return Invalid("manifest: give either `manifest` or `folder`, or else `join`; a list whose ",
                   "audio is in a `folder` is given as `transcripts`");
  }
  for (const char* name : {"transcripts", "speaker_from_path"}) {
    if (given(name) && !given("folder")) return Invalid(name, ": applies only to a `folder`");
  }
  if (given("transcripts") && given("text_from_id"))
    return Invalid("text_from_id: would replace the `transcripts`; give only one of them");
  if (given("speaker_from_id") && given("speaker_from_path"))
    return Invalid("speaker_from_id: give either it or `speaker_from_path`");
  if (given("prefixes") && params["prefixes"].size() != params["join"].size())
    return Invalid("prefixes: give one for each entry of `join`");
  if (params["min_duration"].is_number() && params["max_duration"].is_number() &&
      params["min_duration"] > params["max_duration"]) {
    return Invalid("min_duration: is more than `max_duration`");
  }
  if (!IsEmptyText(params["normalize"]["keep"]) && params["normalize"]["punctuation"] == "keep")
    return Invalid("normalize.keep: applies only with `punctuation: remove`");
  return given("hold_out") ? CheckHoldOut(params["hold_out"]) : absl::OkStatus();
}

Param TextNormalization() {
  return Record(
      "normalize", "What to do to the transcripts, apart from marks such as [noise] and <unk>",
      {
          Choice("letter_case", "The case of the letters", {"keep", "lower", "upper"})
              .Default("keep"),
          Choice("punctuation", "Removing it spares what is part of a word, as in don't and 3.5",
                 {"keep", "remove"})
              .Default("keep"),
          String("keep", "Further characters that are not removed, such as a hyphen").Default(""),
          Choice("unicode", "The normal form", {"keep", "nfc", "nfkc", "nfd", "nfkd"})
              .Default("keep"),
      });
}

Param HeldOutPart() {
  return Record(
             "hold_out", "Store a part of the utterances as the output `held_out` instead",
             {
                 Choice("by", "What is never on both sides", {"speaker", "recording", "utterance"})
                     .Default("speaker"),
                 Float("share", "The share of them to draw").Optional(),
                 Int("count", "Or how many of them to draw").AtLeast(1).Optional(),
                 List("names", "Or which of them", String("", "")).AtLeast(1).Optional(),
                 Int("seed", "Decides the draw").Default(0),
             })
      .Optional();
}

std::vector<Output> HeldOutOutputs(const Json& params) {
  if (!params.contains("hold_out") || params["hold_out"].is_null()) return {};
  return {FileOutput("held_out", "held_out", "The corpus of what was held out"),
          ValueOutput("held_out_utterances", "How many utterances it has"),
          ValueOutput("held_out_hours", "Their duration in hours"),
          ValueOutput("held_out_speakers", "How many speakers they have")};
}

Kind CorpusKind() {
  return {
      .name = "corpus",
      .help = "Check recordings and their transcripts, and store them as one corpus",
      .program = "cairn-task",
      .revision = 2,
      .params =
          {
              Manifest("manifest", "A list of the utterances, such as Bliss XML, or another corpus")
                  .Optional(),
              Path("folder", "A folder of audio files, also in LibriSpeech's layout").Optional(),
              Path("transcripts",
                   "The utterances of `folder`: Kaldi's text, trn, stm or a list whose audio has "
                   "moved")
                  .Optional(),
              List("join", "Several manifests or corpora, one after the other", Manifest("", ""))
                  .AtLeast(1)
                  .Optional(),
              List("prefixes", "What to put before the ids of each of those", String("", ""))
                  .AtLeast(1)
                  .Optional(),
              String("include",
                     "Keep only utterances in whose id, or path in `folder`, this regular "
                     "expression is found")
                  .Optional(),
              String("exclude", "Drop utterances in which this one is found").Optional(),
              Float("min_duration", "Drop utterances of fewer seconds").AtLeast(0).Optional(),
              Float("max_duration", "Drop utterances of more seconds").AtLeast(0).Optional(),
              String("text_from_id",
                     "A regular expression whose first group finds the transcript in the id")
                  .Optional(),
              String("speaker_from_id", "The same for the speaker").Optional(),
              String("speaker_from_path", "The same for the speaker, in the path in `folder`")
                  .Optional(),
              TextNormalization(),
              Map("replace_words", "What to put for whole words in the transcripts", String("", ""))
                  .Default(Json::object()),
              HeldOutPart(),
          },
      .outputs =
          {
              FileOutput("corpus", "corpus", "A folder with manifest.jsonl and the audio"),
              ValueOutput("utterances", "How many utterances it has"),
              ValueOutput("seconds", "Their duration in all"),
              ValueOutput("hours", "The same in hours"),
              ValueOutput("speakers", "How many speakers they have"),
              ValueOutput("lengths", "A histogram of their durations"),
          },
      .check = CheckCorpus,
      .more_outputs = HeldOutOutputs,
  };
}

absl::Status CheckExportCorpus(const Json& params) {
  if (!params["corpus_name"].is_null() && params["format"] != "bliss")
    return Invalid("corpus_name: only a Bliss corpus has one");
  if (IsEmptyText(params["corpus_name"])) return Invalid("corpus_name: is empty");
  if (!IsEmptyText(params["path_prefix"]) && params["format"] == "stm")
    return Invalid("path_prefix: an stm file has no paths");
  if (!params["format"].is_string())
    return Invalid("format: decides the file's name, and so cannot be a job's output");
  return absl::OkStatus();
}

std::vector<Output> ExportedList(const Json& params) {
  const Json format = params.contains("format") ? params["format"] : Json();
  const std::string name = format == "lhotse" ? "supervisions.jsonl"
                           : format == "stm"  ? "corpus.stm"
                                              : "corpus.xml";
  return {FileOutput("file", "export/" + name, "The list of the utterances in that folder")};
}

Kind ExportCorpusKind() {
  return {
      .name = "export_corpus",
      .help = "Write a corpus for other tools; the output `file` is its list of utterances",
      .program = "cairn-task",
      .params =
          {
              Manifest("corpus", "A corpus, or a manifest to read in place"),
              Choice("format", "Bliss XML or Lhotse's manifests, with the audio, or NIST's stm",
                     {"bliss", "lhotse", "stm"}),
              String("corpus_name", "Of a Bliss corpus; by default its own, or `corpus`")
                  .Optional(),
              String("path_prefix",
                     "Where the folder will lie; without it, audio paths are relative")
                  .Default(""),
          },
      .outputs = {FileOutput("folder", "export", "The lists and the audio")},
      .check = CheckExportCorpus,
      .more_outputs = ExportedList,
  };
}

Kind FeaturesKind() {
  return {
      .name = "features",
      .help = "Compute log-mel features",
      .program = "cairn-task",
      .revision = 2,
      .params = LogMelParams({Manifest("corpus", "A corpus, or a manifest to read in place")}),
      .outputs = {FileOutput("features", "features", "A folder with the frames and transcripts")},
  };
}

}  // namespace

std::vector<Kind> CorpusKinds() { return {CorpusKind(), ExportCorpusKind(), FeaturesKind()}; }

}  // namespace cairn::spec

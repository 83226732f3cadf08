// Kinds that prepare speech.
#include "base/status.h"
#include "proto/spec/kinds.h"
#include "proto/spec/train_params.h"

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
      .params = LogMelParams({Manifest("corpus", "A corpus, or a manifest to read in place")}),
      .outputs = {FileOutput("features", "features", "A folder with the frames and transcripts")},
  };
}

}  // namespace

std::vector<Kind> CorpusKinds() { return {CorpusKind(), FeaturesKind()}; }

}  // namespace cairn::spec

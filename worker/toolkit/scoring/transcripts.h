// A reference or hypotheses, from any of the forms that they come in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/formats/text/nist.h"
#include "storage/formats/utterances/utterance.h"

namespace cairn::scoring {

struct Transcript {
  std::string id;
  std::string speaker;
  std::string text;
  int64_t line = 0;  // Of a trn or stm file.
  formats::Origin origin;
  std::optional<double> end;  // In the recording, if the list tells.
  bool has_audio = false;
};

struct Transcripts {
  std::string path;
  formats::NistForm form = formats::NistForm::kNone;
  std::vector<Transcript> utterances;
  std::vector<formats::CtmLine> timed_words;  // A ctm file has these instead.
  std::string maybe_prediction;               // As in formats::Utterance.

  // The start of a message about one of them.
  std::string Place(const Transcript& utterance) const;
};

absl::StatusOr<Transcripts> ReadReference(const std::string& path);
absl::StatusOr<Transcripts> ReadHypotheses(const std::string& path);

}  // namespace cairn::scoring

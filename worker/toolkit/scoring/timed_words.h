// Assigns the words of a ctm file to the utterances of a reference, by their times.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/toolkit/scoring/glm.h"
#include "worker/toolkit/scoring/notation.h"
#include "worker/toolkit/scoring/transcripts.h"

namespace cairn::scoring {

// How the texts and names of one side are read.
struct Reading {
  bool has_notation = false;  // See ParseNotation.
  bool names_have_case = true;
  std::optional<TextFilter> filter;

  absl::StatusOr<Tokens> Words(std::string_view text) const;
  // An id, or the name of a recording or a channel, as it is compared.
  std::string Name(std::string_view name) const;
};

// The words that were heard in each utterance of the reference. Nothing if the hypotheses do not
// mention it.
using HeardWords = std::vector<std::optional<Tokens>>;

// As in sclite, a word belongs to the first utterance of its channel that ends after the word's
// middle, or else to the last. A line may also name an utterance in place of a recording.
absl::StatusOr<HeardWords> AssignWordsByTime(const Transcripts& reference, const Transcripts& ctm,
                                             const Reading& reading,
                                             std::vector<std::string>& notes);

}  // namespace cairn::scoring

// Puts the words of each utterance's reference beside those that were heard, in the spelling in
// which they are compared.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/toolkit/scoring/network.h"
#include "worker/toolkit/scoring/transcripts.h"

namespace cairn::scoring {

// The parameters of `score` and `compare`, which docs/scoring.md explains.
struct Rules {
  enum class Missing { kFail, kEmpty, kSkip };

  bool as_sclite = false;
  std::optional<bool> case_sensitive;
  Leniency leniency;
  std::optional<std::string> glm;
  bool split_hyphens = false;
  std::optional<Missing> missing;
  std::optional<std::string> speaker_from_id;
};

struct Pair {
  const Transcript* utterance;  // In the reference.
  std::string speaker;
  Tokens reference;
  Tokens hypothesis;
};

// In the reference's order. `notes` gets what a reader of the counts should know.
absl::StatusOr<std::vector<Pair>> PairUp(const Transcripts& reference,
                                         const Transcripts& hypotheses, const Rules& rules,
                                         std::vector<std::string>& notes);

}  // namespace cairn::scoring

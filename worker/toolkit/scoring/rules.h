// The rules by which a reference and hypotheses are compared, and the two sides of one utterance.
#pragma once

#include <optional>
#include <string>

#include "worker/toolkit/scoring/network.h"
#include "worker/toolkit/scoring/transcripts.h"

namespace cairn::scoring {

// The parameters of `score` and `compare`, which docs/speech/scoring.md explains.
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

}  // namespace cairn::scoring

// Puts the words of each utterance's reference beside those that were heard, in the spelling in
// which they are compared.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/toolkit/scoring/rules.h"
#include "worker/toolkit/scoring/transcripts.h"

namespace cairn::scoring {

// In the reference's order. `notes` gets what a reader of the counts should know.
absl::StatusOr<std::vector<Pair>> PairUp(const Transcripts& reference,
                                         const Transcripts& hypotheses, const Rules& rules,
                                         std::vector<std::string>& notes);

}  // namespace cairn::scoring

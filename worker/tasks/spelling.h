// Conventions of writing in which a reference and hypotheses may differ throughout, so that right
// words would count as errors. Every utterance must have a text.
#pragma once

#include <span>

#include "storage/formats/manifest.h"

namespace cairn::tasks {

// If one side is written in capitals and the other is not, puts both in capitals and returns true.
absl::StatusOr<bool> FoldOppositeCases(std::span<formats::Utterance> references,
                                       std::span<formats::Utterance> hypotheses);

// Fails if one side has accents as characters of their own, as in Unicode's form NFD, in words that
// the other writes with accented letters.
absl::Status CheckSameAccents(std::span<const formats::Utterance> references,
                              std::span<const formats::Utterance> hypotheses);

}  // namespace cairn::tasks

// Conventions of writing in which a reference and hypotheses may differ throughout, so that right
// words would count as errors.
#pragma once

#include <span>
#include <vector>

#include "worker/toolkit/scoring/rules.h"

namespace cairn::scoring {

// Unless `case_sensitive` decides, sclite's rules fold A to Z alone, and the plain rules fold only
// if one side is written in capitals and the other is not.
void FoldCase(const Rules& rules, std::span<Pair> pairs, std::vector<std::string>& notes);

// Fails if one side has accents as characters of their own, as in Unicode's form NFD, in words that
// the other writes with accented letters.
absl::Status CheckSameAccents(std::span<const Pair> pairs);

}  // namespace cairn::scoring

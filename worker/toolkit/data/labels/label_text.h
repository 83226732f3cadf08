// The text that single labels stand for.
#pragma once

#include "worker/toolkit/data/vocabulary.h"

namespace cairn::data {

// Such as <s>, which no hypothesis shows.
bool IsUnspoken(std::string_view label);

// `mark` stands for a space.
LabelText TextOfPiece(std::string_view piece, std::string_view mark);

// A word, and the first and the last of its labels in their sequence.
struct SpeltWord {
  std::string text;
  int64_t first = 0;
  int64_t last = 0;
};

std::vector<SpeltWord> WordsOfLabels(std::span<const int32_t> labels,
                                     std::span<const LabelText> texts);

}  // namespace cairn::data

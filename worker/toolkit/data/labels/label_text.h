// How single labels stand for text and for words, whatever the type of the labels.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::data {

// What encoding gives for a character or a word that has no label.
inline constexpr int32_t kUnknownLabel = -1;

// The text of one label. To get a transcript, join the texts of its labels and put a space wherever
// one of them has a break. For example:
//   the label between words    {"", true, true}
//   "▁the"                     {"the", true, false}
//   a lone "▁"                 {"", true, false}
//   a label without any text   {"", false, false}
// A piece that stands for one byte has that byte as its text, which is no character by itself.
struct LabelText {
  std::string text;
  bool breaks_before = false;
  bool breaks_after = false;

  bool operator==(const LabelText&) const = default;
};

// The ways in which one word may be spoken, the likeliest first.
struct WordVariants {
  struct Variant {
    std::vector<int32_t> labels;  // Not empty.
    float log_probability = 0;
  };

  std::string word;
  std::vector<Variant> variants;  // None if the lexicon lacks the word.
};

// Whether the label is a mark such as <s>, which no hypothesis shows.
bool IsUnspoken(std::string_view label);

// The text of a piece in which `mark` stands for a space.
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

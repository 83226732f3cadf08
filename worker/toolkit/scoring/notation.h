// Transcripts as sequences of words and of the marks around alternatives.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::scoring {

struct Token {
  // All but the first are written @ { / }.
  enum class Kind { kWord, kNothing, kOpen, kOr, kClose };

  Kind kind = Kind::kWord;
  std::string word;
};

// Groups are closed, and no alternative is empty.
using Tokens = std::vector<Token>;

// Everything between spaces is a word.
Tokens PlainWords(std::string_view text);

// As sclite reads it: with alternatives, as in `{ a / b c / @ }`, and words as NistWord takes them.
absl::StatusOr<Tokens> ParseNotation(std::string_view text);

// Drops the tags after a semicolon, the backslashes that escape one, and a star at the end.
Token NistWord(std::string_view written);

}  // namespace cairn::scoring

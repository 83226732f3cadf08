#include "worker/toolkit/scoring/notation.h"

#include "base/status.h"
#include "storage/formats/text/text_file.h"

namespace cairn::scoring {

Tokens PlainWords(std::string_view text) {
  Tokens tokens;
  for (const std::string_view word : formats::SplitWords(text))
    tokens.push_back({.word = std::string(word)});
  return tokens;
}

Token NistWord(std::string_view written) {
  std::string word;
  char before = ' ';
  for (const char next : written) {
    if (next == ';' && before != '\\') break;
    if (next != '\\') word += next;
    before = next;
  }
  if (word.size() > 1 && word.ends_with('*')) word.pop_back();
  if (word == "@") return {Token::Kind::kNothing};
  // A bare semicolon still counts as a word.
  return {.word = word.empty() ? ";" : word};
}

absl::StatusOr<Tokens> ParseNotation(std::string_view text) {
  using enum Token::Kind;
  constexpr int kDeepest = 32;
  Tokens tokens;
  int depth = 0;
  for (std::string_view rest : formats::SplitWords(text)) {
    while (!rest.empty()) {
      size_t size = 1;
      if (rest[0] == '{') {
        if (++depth > kDeepest) return Invalid("alternatives are over ", kDeepest, " deep");
        tokens.push_back({kOpen});
      } else if (depth > 0 && rest[0] == '/') {
        if (tokens.back().kind != kOpen && tokens.back().kind != kOr) tokens.push_back({kOr});
      } else if (depth > 0 && rest[0] == '}') {
        if (tokens.back().kind == kOr) tokens.pop_back();
        if (tokens.back().kind == kOpen) return Invalid("braces hold no word; write @ for none");
        tokens.push_back({kClose});
        --depth;
      } else {
        size = std::min(rest.size(), depth > 0 ? rest.find_first_of("/}") : rest.size());
        tokens.push_back(NistWord(rest.substr(0, size)));
      }
      rest.remove_prefix(size);
    }
  }
  if (depth == 0) return tokens;
  return Invalid("a { opens alternatives that no } closes; if braces are part of the words, set ",
                 "`rules: plain`");
}

}  // namespace cairn::scoring

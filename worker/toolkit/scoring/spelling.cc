#include "worker/toolkit/scoring/spelling.h"

#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/utf8.h"
#include "storage/formats/text/text_file.h"

namespace cairn::scoring {
namespace {

using Side = Tokens Pair::*;
constexpr Side kBothSides[] = {&Pair::reference, &Pair::hypothesis};

// How often each character occurs, leaving out tags such as <unk> and [noise], whose case is
// their own.
std::map<std::string_view, int64_t> CountCharacters(std::span<const Pair> pairs, Side side) {
  std::map<std::string_view, int64_t> counts;
  for (const Pair& pair : pairs) {
    for (const auto& [kind, word] : pair.*side) {
      if (word.starts_with('<') || word.starts_with('[')) continue;
      for (const std::string_view character : formats::SplitCharacters(word)) ++counts[character];
    }
  }
  return counts;
}

// The share of capitals among the letters that have a case, or NaN if none has.
double ShareOfCapitals(std::span<const Pair> pairs, Side side) {
  // Texts in capitals often keep the sharp s.
  static const RE2 capital(R"(\p{Lu})"), small(R"([^\P{Ll}\x{df}])");
  double capitals = 0, smalls = 0;
  for (const auto& [character, count] : CountCharacters(pairs, side)) {
    if (RE2::FullMatch(character, capital)) capitals += static_cast<double>(count);
    if (RE2::FullMatch(character, small)) smalls += static_cast<double>(count);
  }
  return capitals / (capitals + smalls);
}

// Case is folded to capitals and not to small letters, since Greek's two sigmas and Turkish's two i
// then agree too.
std::string InCapitals(std::string_view text) {
  std::string capitals;
  for (const std::string_view character : formats::SplitCharacters(text))
    AppendUtf8(utf8proc_toupper(FirstCharacter(character).code), capitals);
  return absl::StrReplaceAll(capitals, {{"\u00df", "SS"}, {"\u1e9e", "SS"}, {"\u0130", "I"}});
}

// Looks for a word of `decomposed` that the same utterance of `composed` has with a single letter
// in place of each letter with marks, where `decomposed` never uses such a letter.
absl::Status CheckNotDecomposed(std::span<const Pair> pairs, Side decomposed, Side composed) {
  // Latin, Greek and Cyrillic accents, the voicing marks of kana, and Hangul's jamo.
  static const RE2 with_marks(R"(.[\x{300}-\x{36f}\x{3099}\x{309a}\x{1161}-\x{11c2}]+)");
  std::map<std::string_view, int64_t> alphabet;
  for (const Pair& pair : pairs) {
    // On both sides, a line end stands for each letter in question.
    std::map<std::string, std::string_view> patterns;
    for (const auto& [kind, word] : pair.*decomposed) {
      if (std::ranges::all_of(word, absl::ascii_isascii)) continue;
      std::string pattern = word;
      if (RE2::GlobalReplace(&pattern, with_marks, "\n") > 0) patterns.emplace(pattern, word);
    }
    if (patterns.empty()) continue;
    if (alphabet.empty()) alphabet = CountCharacters(pairs, decomposed);
    for (const auto& [kind, other] : pair.*composed) {
      std::string pattern;
      for (const std::string_view letter : formats::SplitCharacters(other))
        pattern += letter.size() > 1 && !alphabet.contains(letter) ? "\n" : letter;
      const auto found = patterns.find(pattern);
      if (found == patterns.end()) continue;
      return Invalid("in '", pair.utterance->id, "', one side writes '", found->second,
                     "' with accents as characters of their own, and the other '", other,
                     "' without; bring both into the same Unicode form, such as NFC");
    }
  }
  return absl::OkStatus();
}

template <typename Change>
void ChangeWords(std::span<Pair> pairs, const Change& change) {
  for (Pair& pair : pairs) {
    for (const Side side : kBothSides)
      for (Token& token : pair.*side) change(token.word);
  }
}

// Tells of the first word that one utterance has in two cases, once A to Z are folded.
void NoteOtherCases(std::span<const Pair> pairs, std::vector<std::string>& notes) {
  for (const Pair& pair : pairs) {
    std::map<std::string, std::string_view> spellings;
    for (const Side side : kBothSides) {
      for (const auto& [kind, word] : pair.*side) {
        if (std::ranges::all_of(word, absl::ascii_isascii)) continue;
        const std::string_view other = spellings.emplace(InCapitals(word), word).first->second;
        if (other == word) continue;
        notes.push_back(absl::StrCat("as in sclite, only A to Z are folded, so '", other, "' and '",
                                     word, "' differ; `case_sensitive: false` folds all letters"));
        return;
      }
    }
  }
}

}  // namespace

void FoldCase(const Rules& rules, std::span<Pair> pairs, std::vector<std::string>& notes) {
  if (rules.case_sensitive.value_or(false)) return;
  if (!rules.case_sensitive.has_value() && rules.as_sclite) {
    ChangeWords(pairs, [](std::string& word) { absl::AsciiStrToLower(&word); });
    NoteOtherCases(pairs, notes);
    return;
  }
  if (!rules.case_sensitive.has_value()) {
    const double first = ShareOfCapitals(pairs, &Pair::reference);
    const double second = ShareOfCapitals(pairs, &Pair::hypothesis);
    if (!(first >= 0.9 && second < 0.5) && !(second >= 0.9 && first < 0.5)) return;
    notes.emplace_back("only one side is in capitals, so both were compared in capitals");
  }
  ChangeWords(pairs, [](std::string& word) { word = InCapitals(word); });
}

absl::Status CheckSameAccents(std::span<const Pair> pairs) {
  CAIRN_RETURN_IF_ERROR(CheckNotDecomposed(pairs, &Pair::reference, &Pair::hypothesis));
  return CheckNotDecomposed(pairs, &Pair::hypothesis, &Pair::reference);
}

}  // namespace cairn::scoring

#include "worker/tasks/spelling.h"

#include <re2/re2.h>

#include <clocale>
#include <cwctype>
#include <map>
#include <set>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "storage/formats/bytes.h"
#include "storage/formats/text_file.h"

namespace cairn::tasks {
namespace {

using Side = std::span<const formats::Utterance>;

uint32_t CodeOf(std::string_view character) {
  uint32_t code = static_cast<uint8_t>(character[0]);
  if (character.size() > 1) code &= 0x7f >> character.size();
  for (const char more : character.substr(1)) code = code << 6 | (more & 0x3f);
  return code;
}

// How often each character occurs, leaving out tags such as <unk> and [noise], whose case is
// their own.
std::map<std::string_view, int64_t> CountCharacters(Side side) {
  std::map<std::string_view, int64_t> counts;
  for (const formats::Utterance& utterance : side) {
    for (const std::string_view word : formats::SplitWords(*utterance.text)) {
      if (word.starts_with('<') || word.starts_with('[')) continue;
      for (const std::string_view character : formats::SplitCharacters(word)) ++counts[character];
    }
  }
  return counts;
}

// Of the letters that have a case; NaN if none has.
double ShareOfCapitals(Side side) {
  // Texts in capitals often keep the sharp s.
  static const RE2 capital(R"(\p{Lu})"), small(R"([^\P{Ll}\x{df}])");
  double capitals = 0, smalls = 0;
  for (const auto& [character, count] : CountCharacters(side)) {
    if (RE2::FullMatch(character, capital)) capitals += static_cast<double>(count);
    if (RE2::FullMatch(character, small)) smalls += static_cast<double>(count);
  }
  return capitals / (capitals + smalls);
}

// Capitals and not small letters, since Greek's two sigmas and Turkish's two i then agree too.
std::string InCapitals(std::string_view text, locale_t unicode) {
  std::string capitals;
  for (const std::string_view character : formats::SplitCharacters(text))
    formats::AppendUtf8(towupper_l(CodeOf(character), unicode), capitals);
  return absl::StrReplaceAll(capitals, {{"\u00df", "SS"}, {"\u1e9e", "SS"}, {"\u0130", "I"}});
}

// Looks for a word of `decomposed` that the same utterance of `composed` has with a single letter
// in place of each letter with marks, where `decomposed` never uses such a letter.
absl::Status CheckNotDecomposed(Side decomposed, Side composed) {
  // Latin, Greek and Cyrillic accents, the voicing marks of kana, and Hangul's jamo.
  static const RE2 with_marks(R"(.[\x{300}-\x{36f}\x{3099}\x{309a}\x{1161}-\x{11c2}]+)");
  const auto has_marks = [](const formats::Utterance& utterance) {
    return RE2::PartialMatch(*utterance.text, with_marks);
  };
  if (std::ranges::none_of(decomposed, has_marks)) return absl::OkStatus();
  const auto alphabet = CountCharacters(decomposed);
  const auto is_same_word = [&](const std::string& pattern, std::string_view word) {
    return std::ranges::equal(formats::SplitCharacters(pattern), formats::SplitCharacters(word),
                              [&](std::string_view own, std::string_view other) {
                                return own == "\n" ? other.size() > 1 && !alphabet.contains(other)
                                                   : own == other;
                              });
  };
  std::map<std::string_view, std::string_view> others;
  for (const formats::Utterance& utterance : composed) others[utterance.id] = *utterance.text;
  for (const formats::Utterance& utterance : decomposed) {
    const std::vector<std::string_view> theirs = formats::SplitWords(others[utterance.id]);
    for (const std::string_view word : formats::SplitWords(*utterance.text)) {
      std::string pattern(word);
      if (RE2::GlobalReplace(&pattern, with_marks, "\n") == 0) continue;
      for (const std::string_view other : theirs) {
        if (!is_same_word(pattern, other)) continue;
        return Invalid("in '", utterance.id, "', one side writes '", word,
                       "' with accents as characters of their own, and the other '", other,
                       "' without; bring both into the same Unicode form, such as NFC");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> FoldOppositeCases(std::span<formats::Utterance> references,
                                       std::span<formats::Utterance> hypotheses) {
  const double first = ShareOfCapitals(references), second = ShareOfCapitals(hypotheses);
  if (!(first >= 0.9 && second < 0.5) && !(second >= 0.9 && first < 0.5)) return false;
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) {
    return Invalid(
        "only one side is in capitals, and this machine lacks the locale C.UTF-8 to fold them "
        "with; write both in the same case");
  }
  for (const std::span<formats::Utterance> side : {references, hypotheses}) {
    for (formats::Utterance& utterance : side)
      utterance.text = InCapitals(*utterance.text, unicode);
  }
  return true;
}

absl::Status CheckSameAccents(Side references, Side hypotheses) {
  CAIRN_RETURN_IF_ERROR(CheckNotDecomposed(references, hypotheses));
  return CheckNotDecomposed(hypotheses, references);
}

}  // namespace cairn::tasks

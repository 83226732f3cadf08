#include "worker/toolkit/tasks/corpora/normalize.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/utf8.h"
#include "storage/formats/text/text_file.h"

namespace cairn::tasks {
namespace {

using Settings = decltype(params::Corpus::normalize);
using Characters = std::vector<std::string_view>;

const utf8proc_uint8_t* BytesOf(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::string InForm(std::string_view text, Settings::Unicode form) {
  using enum Settings::Unicode;
  if (form == kKeep || text.empty()) return std::string(text);
  const int options = UTF8PROC_STABLE | (form == kNfkc || form == kNfkd ? UTF8PROC_COMPAT : 0) |
                      (form == kNfc || form == kNfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(BytesOf(text), std::ssize(text), &bytes,
                                             static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  return size < 0 ? std::string(text) : std::string(bytes, bytes + size);
}

// The code point at `place`, or 0 for a place before the first character or after the last.
int32_t CodeAt(const Characters& characters, size_t place) {
  return place < characters.size() ? static_cast<int32_t>(FirstCharacter(characters[place]).code)
                                   : 0;
}

// The first letter of Unicode's category: L, M, N, P, S, Z or C.
char ClassAt(const Characters& characters, size_t place) {
  return utf8proc_category_string(CodeAt(characters, place))[0];
}

bool IsLetterAt(const Characters& characters, size_t place) {
  return ClassAt(characters, place) == 'L' || ClassAt(characters, place) == 'M';
}

// Punctuation becomes a space, unless it belongs to the word or is itself spoken.
std::string WithoutPunctuation(std::string_view word, std::string_view kept) {
  const Characters characters = formats::SplitCharacters(word);
  std::string result;
  for (size_t i = 0; i < characters.size(); ++i) {
    std::string_view character = characters[i];
    const bool follows_digit = ClassAt(characters, i - 1) == 'N';
    const bool is_apostrophe = character == "'" || character == "\u2019";
    if (is_apostrophe && !absl::StrContains(kept, character)) character = "'";
    const bool stays = ClassAt(characters, i) != 'P' || absl::StrContains(kept, character) ||
                       absl::StrContains("%&@#\u00a7\u2030", character) ||
                       (is_apostrophe && (follows_digit || IsLetterAt(characters, i - 1)) &&
                        IsLetterAt(characters, i + 1)) ||
                       (follows_digit && ClassAt(characters, i + 1) == 'N' &&
                        absl::StrContains(".,:/", character));
    result += stays ? character : " ";
  }
  return result;
}

// utf8proc maps each character to one other, which is wrong for the sharp s and the final sigma.
std::string InCase(std::string_view word, Settings::LetterCase letter_case) {
  if (letter_case == Settings::LetterCase::kKeep) return std::string(word);
  const bool is_upper = letter_case == Settings::LetterCase::kUpper;
  const Characters characters = formats::SplitCharacters(word);
  std::string result;
  for (size_t i = 0; i < characters.size(); ++i) {
    if (is_upper && characters[i] == "\u00df") {
      result += "SS";
    } else if (!is_upper && characters[i] == "\u03a3" && IsLetterAt(characters, i - 1) &&
               !IsLetterAt(characters, i + 1)) {
      result += "\u03c2";  // The sigma that ends a word.
    } else {
      const int32_t code = CodeAt(characters, i);
      AppendUtf8(is_upper ? utf8proc_toupper(code) : utf8proc_tolower(code), result);
    }
  }
  return result;
}

// The size of a mark such as [noise] or <unk> at the front of `text`, or 0.
size_t SizeOfMark(std::string_view text) {
  if (!text.starts_with('[') && !text.starts_with('<')) return 0;
  const size_t end = text.find_first_of("[]<>", 1);
  return end != std::string_view::npos && text[end] == (text[0] == '[' ? ']' : '>') ? end + 1 : 0;
}

std::string NormalizeWord(std::string_view word, const Settings& settings) {
  std::string result;
  while (!word.empty()) {
    const size_t mark = SizeOfMark(word);
    const size_t size = mark > 0 ? mark : std::min(word.find_first_of("[<", 1), word.size());
    std::string part = InForm(word.substr(0, size), settings.unicode);
    if (mark == 0) {
      if (settings.punctuation == Settings::Punctuation::kRemove)
        part = WithoutPunctuation(part, settings.keep);
      part = InForm(InCase(part, settings.letter_case), settings.unicode);
    }
    result += part;
    word.remove_prefix(size);
  }
  return result;
}

// Without their braces, all of NIST's alternatives in `{ um / uh / @ }` would seem to be said.
std::vector<std::string_view> FirstAlternatives(const std::vector<std::string_view>& words) {
  std::vector<std::string_view> kept;
  std::vector<bool> is_later;  // For each open brace, whether its first alternative has ended.
  size_t later_count = 0;
  for (const std::string_view word : words) {
    if (word == "{") {
      is_later.push_back(false);
    } else if (word == "/" && !is_later.empty()) {
      later_count += !is_later.back();
      is_later.back() = true;
    } else if (word == "}" && !is_later.empty()) {
      later_count -= is_later.back();
      is_later.pop_back();
    } else if (is_later.empty() || (later_count == 0 && word != "@")) {
      kept.push_back(word);
    }
  }
  return is_later.empty() ? kept : words;
}

}  // namespace

std::string NormalizeTranscript(std::string_view text, const params::Corpus& params) {
  std::vector<std::string> words;
  const auto replace = [&](std::string_view word) {
    const auto found = params.replace_words.find(std::string(word));
    if (found != params.replace_words.end()) words.push_back(found->second);
    return found != params.replace_words.end();
  };
  std::vector<std::string_view> written = formats::SplitWords(text);
  if (params.normalize.punctuation == Settings::Punctuation::kRemove)
    written = FirstAlternatives(written);
  for (const std::string_view word : written) {
    if (replace(word)) continue;
    const std::string normal = NormalizeWord(word, params.normalize);
    for (const std::string_view part : formats::SplitWords(normal)) {
      if (!replace(part)) words.emplace_back(part);
    }
  }
  return formats::CollapseSpaces(absl::StrJoin(words, " "));
}

}  // namespace cairn::tasks

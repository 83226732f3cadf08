#include "worker/toolkit/data/lexicon/lexicon.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "storage/formats/text/xml_file.h"
#include "worker/toolkit/data/lexicon/lexicon_formats.h"

namespace cairn::data {
namespace {

// Keeps the first of equal entries, with the highest of their probabilities.
void DropRepeats(std::vector<Pronunciation>& entries) {
  const auto hash = [&](size_t i) { return absl::HashOf(entries[i].word, entries[i].phonemes); };
  const auto equal = [&](size_t i, size_t j) {
    return entries[i].word == entries[j].word && entries[i].phonemes == entries[j].phonemes;
  };
  absl::flat_hash_set<size_t, decltype(hash), decltype(equal)> seen(entries.size(), hash, equal);
  size_t kept = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i != kept) entries[kept] = std::move(entries[i]);
    const auto [first, is_new] = seen.insert(kept);
    float& best = entries[*first].log_probability;
    best = std::max(best, entries[kept].log_probability);
    if (is_new) ++kept;
  }
  entries.resize(kept);
}

// Without case, and without the marks that toolkits put at the edges of words.
std::string BareLetters(std::string_view text) {
  constexpr std::string_view kWordStart = "▁";
  std::string letters;
  while (!text.empty()) {
    const bool is_start = text.starts_with(kWordStart);
    if (!is_start && !absl::StrContains(" |_@", text[0])) letters += absl::ascii_tolower(text[0]);
    text.remove_prefix(is_start ? kWordStart.size() : 1);
  }
  return letters;
}

// No single entry can tell, since phonemes such as B are letters too. Even in Spanish or Finnish,
// more than one word in ten differs from its sounds.
bool ListsSpellings(const std::vector<Pronunciation>& entries) {
  size_t others = 0;
  for (const Pronunciation& entry : entries) {
    if (entry.phonemes.empty()) return false;
    if (entry.phonemes.back() == "|") continue;
    std::string joined;
    for (const std::string& token : entry.phonemes) joined += token;
    if (BareLetters(joined) != BareLetters(entry.word) && ++others * 10 > entries.size())
      return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<Lexicon> ReadLexicon(const fs::path& path) {
  const bool is_xml = formats::IsXmlFile(path, "lexicon") || formats::IsXmlFile(path, "corpus");
  CAIRN_ASSIGN_OR_RETURN(Lexicon lexicon, is_xml ? ReadBlissLexicon(path) : ReadLexiconLines(path));
  if (lexicon.entries.empty()) return Invalid(path.native(), ": this lexicon has no words");
  DropRepeats(lexicon.entries);
  DropRepeats(lexicon.marks);
  const bool is_spelling = ListsSpellings(lexicon.entries);
  for (Pronunciation& entry : lexicon.entries) entry.is_spelling = is_spelling;
  return lexicon;
}

}  // namespace cairn::data

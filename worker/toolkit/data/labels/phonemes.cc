#include "worker/toolkit/data/labels/phonemes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/formats/text/text_file.h"

namespace cairn::data {
namespace {

constexpr std::string_view kWordEndMark = "#";

// One text is a fraction of the size of as many JSON values, in memory and in each checkpoint.
std::string EntriesAsText(const std::vector<Pronunciation>& entries) {
  std::string text;
  for (const Pronunciation& entry : entries) {
    absl::StrAppendFormat(&text, "%s\t%.9g\t%s\n", entry.word, entry.log_probability,
                          absl::StrJoin(entry.phonemes, " "));
  }
  return text;
}

absl::StatusOr<std::vector<Pronunciation>> EntriesOfText(std::string_view text) {
  std::vector<Pronunciation> entries;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, '\t');
    Pronunciation& entry = entries.emplace_back();
    if (fields.size() != 3 || !absl::SimpleAtof(fields[1], &entry.log_probability))
      return Invalid("its lexicon is damaged");
    entry.word = fields[0];
    entry.phonemes = absl::StrSplit(fields[2], ' ');
    entry.line = std::ssize(entries);
  }
  return entries;
}

}  // namespace

absl::StatusOr<Phonemes> Phonemes::Create(Lexicon lexicon, bool word_ends) {
  Phonemes made;
  made.lexicon_ = std::move(lexicon);
  made.word_ends_ = word_ends;
  absl::flat_hash_set<std::string_view> used;
  for (const auto* entries : {&made.lexicon_.entries, &made.lexicon_.marks}) {
    for (const Pronunciation& entry : *entries) {
      if (entry.phonemes.empty())
        return Invalid("it lists words without phonemes; give a pronouncing dictionary");
      used.insert(entry.phonemes.begin(), entry.phonemes.end());
      made.by_word_[entry.word].push_back(&entry);
      made.longest_phrase_ =
          std::max<size_t>(made.longest_phrase_, 1 + std::ranges::count(entry.word, ' '));
    }
  }
  for (auto& [word, variants] : made.by_word_) {
    if (variants.size() == 1) continue;
    made.has_variants_ = true;
    std::ranges::stable_sort(variants, std::greater<>(), &Pronunciation::log_probability);
  }
  made.labels_.assign(used.begin(), used.end());
  std::ranges::sort(made.labels_);
  for (size_t i = 0; word_ends && i < used.size(); ++i) {
    if (made.labels_[i].ends_with(kWordEndMark)) {
      return Invalid("its phoneme '", made.labels_[i],
                     "' marks a word's end already; leave out `word_ends`");
    }
    made.labels_.push_back(absl::StrCat(made.labels_[i], kWordEndMark));
  }
  for (int32_t i = 0; i < std::ssize(made.labels_); ++i)
    made.index_by_label_.emplace(made.labels_[i], i);
  return made;
}

absl::StatusOr<Phonemes> Phonemes::FromJson(const nlohmann::json& json) {
  Lexicon lexicon;
  CAIRN_ASSIGN_OR_RETURN(lexicon.entries, EntriesOfText(json.at("entries").get<std::string>()));
  CAIRN_ASSIGN_OR_RETURN(lexicon.marks, EntriesOfText(json.at("marks").get<std::string>()));
  return Create(std::move(lexicon), json.at("word_ends").get<bool>());
}

nlohmann::json Phonemes::ToJson() const {
  return {{"entries", EntriesAsText(lexicon_.entries)},
          {"marks", EntriesAsText(lexicon_.marks)},
          {"word_ends", word_ends_}};
}

absl::StatusOr<std::vector<int32_t>> Phonemes::Spell(const Pronunciation& entry) const {
  if (entry.phonemes.empty()) {
    const auto own = by_word_.find(entry.word);
    if (own != by_word_.end()) return Spell(*own->second[0]);
    return Invalid("the word '", entry.word, "' has no phonemes, here or in the model's lexicon");
  }
  std::vector<int32_t> indices;
  for (const std::string& phoneme : entry.phonemes) {
    const bool needs_mark =
        word_ends_ && &phoneme == &entry.phonemes.back() && !phoneme.ends_with(kWordEndMark);
    const auto found = index_by_label_.find(absl::StrCat(phoneme, needs_mark ? kWordEndMark : ""));
    if (found == index_by_label_.end()) {
      return Invalid("the word '", entry.word, "' has the phoneme '", phoneme,
                     "', for which the model has no label");
    }
    indices.push_back(found->second);
  }
  return indices;
}

size_t Phonemes::WordsOfFirstEntry(std::span<const std::string_view> words) const {
  const auto is_listed = [&](std::string_view word) { return by_word_.contains(word); };
  for (size_t count = std::min(longest_phrase_, words.size()); count > 1; --count) {
    // Words that have entries of their own keep them, and so get times of their own.
    const auto phrase = words.first(count);
    if (!std::ranges::all_of(phrase, is_listed) && is_listed(absl::StrJoin(phrase, " ")))
      return count;
  }
  return 1;
}

std::vector<WordVariants> Phonemes::Pronounce(std::string_view text) const {
  const std::vector<std::string_view> words = formats::SplitWords(text);
  std::vector<WordVariants> spoken;
  for (std::span rest(words); !rest.empty();) {
    const size_t count = WordsOfFirstEntry(rest);
    spoken.push_back({.word = absl::StrJoin(rest.first(count), " ")});
    rest = rest.subspan(count);
    const auto found = by_word_.find(spoken.back().word);
    if (found == by_word_.end()) continue;
    for (const Pronunciation* entry : found->second)
      spoken.back().variants.push_back({Spell(*entry).value(), entry->log_probability});
  }
  return spoken;
}

std::vector<int32_t> Phonemes::Encode(std::string_view text,
                                      std::vector<std::string>& unknown) const {
  std::vector<int32_t> indices;
  for (const auto& [word, variants] : Pronounce(text)) {
    if (variants.empty()) {
      indices.push_back(kUnknownLabel);
      unknown.push_back(word);
    } else {
      indices.insert(indices.end(), variants[0].labels.begin(), variants[0].labels.end());
    }
  }
  return indices;
}

int64_t EditsToClosestVariant(std::span<const WordVariants> words, std::span<const int32_t> heard) {
  const std::vector<WordVariants::Variant> unknown = {{.labels = {kUnknownLabel}}};
  std::vector<int64_t> edits(heard.size() + 1);  // Between the words so far and each prefix.
  std::iota(edits.begin(), edits.end(), 0);
  for (const WordVariants& word : words) {
    std::vector<int64_t> fewest(edits.size(), INT64_MAX);
    for (const auto& variant : word.variants.empty() ? unknown : word.variants) {
      std::vector<int64_t> row = edits;
      for (const int32_t label : variant.labels) {
        int64_t diagonal = row[0]++;
        for (size_t i = 1; i < row.size(); ++i) {
          const int64_t replacing = std::exchange(diagonal, row[i]) + (heard[i - 1] != label);
          row[i] = std::min({replacing, row[i] + 1, row[i - 1] + 1});
        }
      }
      for (size_t i = 0; i < row.size(); ++i) fewest[i] = std::min(fewest[i], row[i]);
    }
    edits = std::move(fewest);
  }
  return edits.back();
}

}  // namespace cairn::data

#include "worker/toolkit/recognition/word_knowledge.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "worker/toolkit/ngram/pieces.h"

namespace cairn::recognition {
namespace {

// With less in common, two lists of words were not made for each other.
constexpr double kLeastCommonShare = 0.2;
// Lists that differ in case or in markup still share words such as "a" or "1".
constexpr double kLeastShareAsWritten = 0.5;

// The word's scaled score without a context, which is the search's guess until it ends.
float Estimate(const search::WordRules& rules, int32_t lm_word) {
  if (rules.lm == nullptr) return 0;
  constexpr float kNever = -99;  // As ARPA files write it. Infinity could not be taken back.
  const float log10_probability =
      rules.lm->Score(rules.lm->no_context(), lm_word).log10_probability;
  return rules.lm_scale * search::kLogOfTen * std::max(log10_probability, kNever);
}

absl::StatusOr<search::WordTree> TreeOfLexicon(const data::Vocabulary& labels,
                                               const WordOptions& options,
                                               const search::WordRules& rules,
                                               std::vector<std::string>& words) {
  search::WordTree::Builder tree;
  absl::flat_hash_map<std::string_view, int32_t> numbers;
  for (const data::Pronunciation& entry : options.lexicon->entries) {
    absl::StatusOr<std::vector<int32_t>> spelling = labels.Spell(entry);
    if (spelling.ok() && spelling->empty())
      spelling = Invalid("'", entry.word, "' has no labels; take it out");
    if (!spelling.ok())
      return WithContext(spelling.status(), absl::StrCat(options.lexicon_name, ":", entry.line));
    if (rules.separator >= 0) spelling->push_back(rules.separator);
    const auto [number, is_new] = numbers.try_emplace(entry.word, words.size());
    if (is_new) words.push_back(entry.word);
    const search::WordTree::Word word{
        number->second,
        rules.lm != nullptr ? rules.lm->Find(entry.word).value_or(rules.lm->unknown()) : 0,
        entry.log_probability + rules.bonus};
    tree.Add(*spelling, word, word.score + Estimate(rules, word.lm_number));
  }
  return std::move(tree).Build();
}

search::WordTree TreeOfKnownWords(const search::WordRules& rules) {
  search::WordTree::Builder tree;
  std::vector<int32_t> bytes;
  for (int32_t word = 0; word < rules.lm->word_count(); ++word) {
    if (!IsOrdinaryWord(*rules.lm, word)) continue;
    bytes.clear();
    for (const char byte : rules.lm->Word(word)) bytes.push_back(static_cast<unsigned char>(byte));
    bytes.push_back(search::WordRules::kEndOfWord);
    tree.Add(bytes, {word, word, rules.bonus}, rules.bonus + Estimate(rules, word));
  }
  return std::move(tree).Build();
}

absl::Status CheckIsOverWords(const LmFile& lm) {
  if (!ngram::HasPieces(*lm.ngrams())) return absl::OkStatus();
  return Invalid(
      lm.path().native(), " is a model of pieces or characters such as ", SomeWordsOf(*lm.ngrams()),
      ", which are not this model's labels; make it with the same `labels`, or of words");
}

}  // namespace

absl::StatusOr<WordKnowledge> WordKnowledge::Gather(const data::Vocabulary& labels,
                                                    const WordOptions& options) {
  WordKnowledge known;
  search::WordRules& rules = known.rules;
  rules.bonus = options.bonus;
  if (options.lm != nullptr && options.lm_scale > 0) {
    rules.lm = options.lm->ngrams();
    rules.lm_scale = options.lm_scale;
  }
  rules.separator = SeparatorOf(labels);
  // Only a model whose characters cairn collected is known to have one separator between words and
  // none elsewhere. A model with a given list of labels may have learnt to end each word with one.
  rules.has_single_separators =
      rules.separator >= 0 && labels.type() == "characters" &&
      (options.lexicon != nullptr || rules.lm != nullptr || rules.bonus != 0);
  if (options.lexicon != nullptr) {
    CAIRN_ASSIGN_OR_RETURN(search::WordTree tree,
                           TreeOfLexicon(labels, options, rules, known.words));
    known.tree = std::make_unique<search::WordTree>(std::move(tree));
    rules.lexicon = known.tree.get();
    if (options.lm != nullptr)
      CAIRN_RETURN_IF_ERROR(CheckOverlap(*options.lm, known.words, options.lexicon_name));
    return known;
  }
  if (options.lm != nullptr) CAIRN_RETURN_IF_ERROR(CheckSpellable(*options.lm, labels));
  if (rules.lm != nullptr || rules.bonus != 0) rules.label_texts = &labels.LabelTexts();
  if (rules.lm != nullptr) {
    known.tree = std::make_unique<search::WordTree>(TreeOfKnownWords(rules));
    rules.known_words = known.tree.get();
  }
  return known;
}

double ShareInLexicon(const ngram::Model& model, const data::Lexicon& lexicon) {
  std::vector<bool> is_listed(model.word_count());
  for (const data::Pronunciation& entry : lexicon.entries) {
    if (const std::optional<int32_t> word = model.Find(entry.word)) is_listed[*word] = true;
  }
  int64_t words = 0, listed = 0;
  for (int32_t word = 0; word < model.word_count(); ++word) {
    if (!IsOrdinaryWord(model, word)) continue;
    ++words;
    listed += is_listed[word] ? 1 : 0;
  }
  return static_cast<double>(listed) / static_cast<double>(std::max<int64_t>(words, 1));
}

absl::Status CheckSpellable(const LmFile& lm, const data::Vocabulary& labels) {
  constexpr int32_t kSampled = 1000;
  const ngram::Model& model = *lm.ngrams();
  CAIRN_RETURN_IF_ERROR(CheckIsOverWords(lm));
  int64_t tried = 0, spelt = 0;
  for (int32_t word = 0; word < model.word_count(); word += model.word_count() / kSampled + 1) {
    if (!IsOrdinaryWord(model, word)) continue;
    const std::string_view text = model.Word(word);
    std::vector<std::string> unknown;
    labels.Encode(text, unknown);
    ++tried;
    spelt += unknown.empty() ? 1 : 0;
  }
  // A few whole words as labels may well be served by a model of many.
  const bool has_the_labels = std::ranges::count_if(labels.labels(), [&](const std::string& label) {
                                return label.size() > 1 && model.Find(label);
                              }) > labels.size() / 2;
  if (has_the_labels ||
      static_cast<double>(spelt) >= kLeastShareAsWritten * static_cast<double>(tried))
    return absl::OkStatus();
  return Invalid("the labels can spell hardly any of the words of ", lm.path().native(),
                 ", such as ", SomeWordsOf(model),
                 "; give a language model in the case and alphabet of the transcripts");
}

absl::Status CheckOverlap(const LmFile& lm, std::span<const std::string> words,
                          std::string_view lexicon_name) {
  const ngram::Model& model = *lm.ngrams();
  CAIRN_RETURN_IF_ERROR(CheckIsOverWords(lm));
  const auto is_missing = [&](const std::string& word) { return !model.Find(word); };
  const int64_t missing = std::ranges::count_if(words, is_missing);
  if (missing == 0) return absl::OkStatus();
  const std::string& example = *std::ranges::find_if(words, is_missing);
  const int64_t common = std::ssize(words) - missing;
  const int64_t fewer = std::min(std::ssize(words), CountOrdinaryWords(model));
  if (static_cast<double>(common) < kLeastCommonShare * static_cast<double>(fewer)) {
    return Invalid(lm.path().native(), " has only ", common, " of the ", words.size(), " words of ",
                   lexicon_name, ": it lacks '", example, "', and has ", SomeWordsOf(model),
                   "; give two that are in the same case and alphabet");
  }
  absl::PrintF("the language model lacks %d of the lexicon's %d words, such as '%s'; %s\n", missing,
               words.size(), example,
               model.lists_unknown() ? "they score as <unk>"
                                     : "it has no <unk>, so they are all but ruled out");
  return absl::OkStatus();
}

}  // namespace cairn::recognition

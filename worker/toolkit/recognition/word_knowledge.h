// Prepares a lexicon and a language model of words for the search.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/toolkit/data/lexicon/lexicon.h"
#include "worker/toolkit/recognition/language_models.h"
#include "worker/toolkit/search/text_scorer.h"

namespace cairn::recognition {

struct WordOptions {
  const data::Lexicon* lexicon = nullptr;
  std::string lexicon_name;  // For messages.
  const LmFile* lm = nullptr;
  float lm_scale = 0;
  float bonus = 0;
};

// The rules for words that a search follows, with the memory that they point to. It refers to the
// labels and the language model, but not to the lexicon.
struct WordKnowledge {
  static absl::StatusOr<WordKnowledge> Gather(const data::Vocabulary& labels,
                                              const WordOptions& options);

  search::WordRules rules;
  std::unique_ptr<const search::WordTree> tree;  // The one that the rules point to.
  std::vector<std::string> words;                // The lexicon's, by their numbers.
};

// The share of the model's words that the lexicon has.
double ShareInLexicon(const ngram::Model& model, const data::Lexicon& lexicon);

// Fails if the labels can spell hardly any of the model's words, as when their case differs.
absl::Status CheckSpellable(const LmFile& lm, const data::Vocabulary& labels);

// Fails if the model has hardly any of these words, and they have hardly any of its.
absl::Status CheckOverlap(const LmFile& lm, std::span<const std::string> words,
                          std::string_view lexicon_name);

}  // namespace cairn::recognition

// All that a search knows of text: which labels may follow, and what the language models make of
// them. Every search asks this one class, so each works with any lexicon and language model.
#pragma once

#include <cstdint>
#include <memory>
#include <numbers>
#include <span>
#include <vector>

#include "worker/toolkit/search/label_scores.h"
#include "worker/toolkit/search/language_model.h"
#include "worker/toolkit/search/transcript.h"
#include "worker/toolkit/search/word_tree.h"

namespace cairn::data {
struct LabelText;
}  // namespace cairn::data

namespace cairn::ngram {
class Model;
}  // namespace cairn::ngram

namespace cairn::search {

// From an n-gram model's logarithms to natural ones.
inline constexpr float kLogOfTen = std::numbers::ln10_v<float>;

// How labels make words, and what words score. With neither `lexicon` nor `label_texts`, words
// play no part.
struct WordRules {
  // In `known_words`, this follows a word's bytes.
  static constexpr int32_t kEndOfWord = 256;

  // The only words that may be recognised, by their labels.
  const WordTree* lexicon = nullptr;
  // The label between words, or -1. The lexicon's spellings end with it.
  int32_t separator = -1;
  // Whether the separator may stand only between two words, and only once. Otherwise a search could
  // drop a doubtful word and keep the separators around it, which no transcript of the training
  // does.
  bool has_single_separators = false;

  // Without a lexicon, any labels may follow, and these say where their words end.
  const std::vector<data::LabelText>* label_texts = nullptr;
  // Without a lexicon, this has the words of `lm`, if there is one, spelt in bytes. All others are
  // unknown words.
  const WordTree* known_words = nullptr;

  const ngram::Model* lm = nullptr;
  float lm_scale = 0;  // Not negative.
  float bonus = 0;     // For each word. The trees' scores have it already.
};

// A model whose tokens are the labels.
struct ScaledModel {
  std::unique_ptr<LanguageModel> model;  // Null for none.
  float scale = 0;                       // Not negative.
};

// All that the scorer remembers of the labels so far. After equal states, any further labels score
// the same.
struct TextState {
  int32_t node = WordTree::kRoot;  // Of the word that has begun.
  uint32_t words = 0;              // The states of the three language models.
  LanguageModel::State labels = 0;
  LanguageModel::State internal = 0;

  auto operator<=>(const TextState&) const = default;
};

// One way to go on. A label may have several: it may end one of a few words, or go on to others.
struct Arc {
  int32_t label = -1;
  int32_t word = kNoWord;  // The lexicon's word that it ends.
  float score = 0;
  TextState next;
};

struct Ending {
  float score = 0;  // kImpossible in the middle of a lexicon's word, or after a single separator.
  int32_t word = kNoWord;
};

// The scores of a transcript's arcs and of its ending add up to the scaled log probabilities of the
// language models, and the words' own scores. Each thread needs a scorer of its own.
class TextScorer {
 public:
  // This one allows any labels, and scores none.
  TextScorer() = default;
  // `label_lm` is added, and `internal_lm` is taken away.
  TextScorer(const WordRules& words, ScaledModel label_lm, ScaledModel internal_lm);

  bool is_plain() const { return !has_words() && !has_label_models(); }
  bool has_label_models() const { return label_lm_.model || internal_lm_.model; }

  TextState Start();
  // As LanguageModel::Prepare. Only a scorer that has label models needs it.
  void Prepare(std::span<const TextState> states);
  // Sets `arcs` to those whose score, with their label's, is above `least`.
  void Expand(TextState state, LabelScores& scores, float least, std::vector<Arc>& arcs);
  Ending End(TextState state);

 private:
  // The node of a word that has begun, once its bytes have left `known_words`.
  static constexpr int32_t kUnknownWord = WordTree::kAbsent;

  // The node before the first label, with `has_single_separators`, where it must differ from the
  // root.
  static constexpr int32_t kAtStart = -2;

  // A search asks for the same few words frame after frame.
  struct CachedWord {
    uint32_t state = 0;
    int32_t word = -1;
    float score = 0;
    uint32_t next = 0;
  };

  bool has_words() const { return words_.lexicon != nullptr || words_.label_texts != nullptr; }
  // The word model's scaled score, which also moves `state` on.
  float ScoreWord(uint32_t& state, int32_t word);
  void AddLabelModels(const LabelScores& scores, float least, std::vector<Arc>& arcs);

  void ExpandInLexicon(const TextState& state, LabelScores& scores, float least,
                       std::vector<Arc>& arcs);
  Ending EndInLexicon(const TextState& state);

  Arc SpellFreely(TextState state, int32_t label);
  float EndFreeWord(TextState& state);
  float FreeLookAhead(int32_t node) const;

  WordRules words_;
  ScaledModel label_lm_;
  ScaledModel internal_lm_;
  float unknown_estimate_ = 0;
  float unknown_byte_score_ = 0;
  std::vector<CachedWord> cache_;
  std::vector<LanguageModel::State> prepared_;
};

}  // namespace cairn::search

// The files that a search takes as language models, whether they hold n-grams or a network.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "worker/toolkit/data/labels/vocabulary.h"
#include "worker/toolkit/ngram/model.h"
#include "worker/toolkit/search/language_model.h"

namespace cairn::recognition {

// A neural language model as plain functions. The trainer supplies them, since a search links no
// LibTorch itself.
struct NeuralLm {
  const data::Vocabulary* vocabulary = nullptr;
  // Natural logarithms, with each sentence's end.
  std::function<std::vector<double>(std::span<const std::vector<int32_t>>)> score_sentences;
  std::function<std::unique_ptr<search::LanguageModel>()> new_session;
  bool allows_threads = false;
};

using NeuralLmLoader = std::function<absl::StatusOr<NeuralLm>(const fs::path&)>;

// An opened language model. Several threads may use it at once if allows_threads() says so.
class LmFile {
 public:
  // `labels` are the acoustic model's, and must outlive it.
  static absl::StatusOr<LmFile> Open(const fs::path& path, const data::Vocabulary& labels,
                                     const NeuralLmLoader& load_neural);

  const fs::path& path() const { return path_; }
  const ngram::Model* ngrams() const { return ngrams_.get(); }  // Null for a network.
  bool allows_threads() const { return ngrams_ || neural_.allows_threads; }

  // The share of its tokens that are labels. It is 0 if it lacks the label between words, since
  // tokens such as "a" are then words.
  double ShareOfLabels() const;
  // Fails, with the remedy, unless it can score each of the labels as it comes.
  absl::Status CheckScoresLabels() const;
  std::unique_ptr<search::LanguageModel> NewLabelModel() const;

  // For a network: fails if its labels can spell hardly any of the lexicon's `words` or, if there
  // are none, of the texts of the acoustic model's labels.
  absl::Status CheckSpells(std::span<const std::string> words) const;
  // Natural logarithms, with each sentence's end. N-grams are over the labels if `by_labels`, and
  // over the words otherwise. A network spells the texts with its own labels.
  std::vector<double> ScoreSentences(std::span<const std::string> texts, bool by_labels) const;

 private:
  static constexpr int32_t kNoToken = -1;

  LmFile() = default;
  int32_t TokenOf(int32_t label) const;

  fs::path path_;
  const data::Vocabulary* labels_ = nullptr;
  std::shared_ptr<const ngram::Model> ngrams_;
  NeuralLm neural_;
  std::vector<int32_t> tokens_;  // For each label, or kNoToken.
};

// The label that stands between words and for nothing else, or -1.
int32_t SeparatorOf(const data::Vocabulary& labels);

// Whether it is one of the model's own words, and no mark such as <s>.
bool IsOrdinaryWord(const ngram::Model& model, int32_t word);

// How many of those it has, but at least 1, so that a share can be taken.
int64_t CountOrdinaryWords(const ngram::Model& model);

// A few of them in quotes, for a message.
std::string SomeWordsOf(const ngram::Model& model);

}  // namespace cairn::recognition

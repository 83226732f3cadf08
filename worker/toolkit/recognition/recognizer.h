// From a `recognize` job's `search` parameter to words, for any model.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/params/parts/loss.h"
#include "proto/params/parts/search.h"
#include "worker/toolkit/recognition/language_models.h"
#include "worker/toolkit/recognition/results.h"
#include "worker/toolkit/recognition/word_knowledge.h"
#include "worker/toolkit/search/frame_search.h"

namespace cairn::recognition {

// How the outputs of a model with this loss spell labels, if it has one output for each frame.
std::optional<search::FrameTopology> FrameTopologyOf(const params::Loss& loss,
                                                     const data::Vocabulary& labels);

// The error for a model whose loss says nothing of how its outputs spell text.
absl::Status CannotRecognize(std::string_view loss_name);

// Whether it names a language model that only the trainer can run.
bool NeedsNeuralLm(const params::Search& search);

// What the model can do for a search.
struct SearchAbilities {
  std::string loss_name;             // For messages.
  std::vector<std::string> options;  // Those of the search's options that only some models have.
  bool has_internal_lm = false;
  // Whether each frame's best output may spell nothing, as for an HMM.
  bool needs_beam = false;
};

SearchAbilities AbilitiesOf(const search::FrameTopology& topology, std::string loss_name);

class Recognizer {
 public:
  // `labels` must outlive it.
  static absl::StatusOr<std::unique_ptr<const Recognizer>> Open(const params::Search& search,
                                                                const data::Vocabulary& labels,
                                                                const SearchAbilities& abilities,
                                                                const NeuralLmLoader& load_neural);

  // The search as it was given, except that a greedy one becomes a beam search where it would not
  // give words.
  const params::Search& search() const { return search_; }
  const params::BeamSearch* beam() const { return std::get_if<params::BeamSearch>(&search_); }
  // By how much the model's own internal language model is to be taken away.
  float own_internal_lm_scale() const;

  // Calls `hear` for 0 to `count` - 1 on up to so many threads, as the language models allow. The
  // three functions below may be called from there.
  absl::Status OnThreads(int64_t count, int threads,
                         const std::function<absl::Status(int64_t)>& hear) const;

  search::TextScorer NewScorer() const;
  Heard SearchFrames(const search::FrameScores& scores,
                     const search::FrameTopology& topology) const;
  // Rescores what a search found, and makes words of the best. `complete_marks`, if there is one,
  // first adds what that transcript's marks still lack.
  Heard Conclude(std::vector<search::Transcript> found,
                 const std::function<void(search::Transcript&)>& complete_marks = nullptr) const;

 private:
  Recognizer(params::Search search, const data::Vocabulary& labels)
      : search_(std::move(search)), labels_(labels) {}

  absl::Status OpenModels(const params::BeamSearch& beam, const NeuralLmLoader& load_neural);
  absl::Status OpenRescoring(const fs::path& path, const WordOptions& words,
                             const NeuralLmLoader& load_neural);
  std::string TextOf(const search::Transcript& transcript) const;
  std::vector<TimedWord> WordsOf(const search::Transcript& transcript) const;

  params::Search search_;
  const data::Vocabulary& labels_;
  std::optional<LmFile> lm_;
  float label_lm_scale_ = 0;  // 0 unless `lm_` scores labels.
  std::optional<LmFile> internal_lm_;
  std::optional<LmFile> rescoring_lm_;
  bool rescores_labels_ = false;
  WordKnowledge words_;
};

}  // namespace cairn::recognition

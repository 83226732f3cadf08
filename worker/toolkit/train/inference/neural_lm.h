// A training with the loss `language_model`, as a scorer for searches and `perplexity`.
#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/toolkit/data/labels/vocabulary.h"
#include "worker/toolkit/search/language_model.h"

namespace cairn::train {

class Model;

// Its labels are those of vocabulary(), without the blank. Failures after Load are exceptions.
class NeuralLm {
 public:
  // For a live module the process may start anew as a Python, as with Model::Load.
  static absl::StatusOr<std::shared_ptr<const NeuralLm>> Load(const fs::path& checkpoint,
                                                              at::Device device, bool trust_code);
  explicit NeuralLm(std::shared_ptr<const Model> model) : model_(std::move(model)) {}

  const data::Vocabulary& vocabulary() const;
  // The natural logarithm of each sentence's probability, with its end.
  std::vector<double> ScoreSentences(std::span<const std::vector<int32_t>> sentences) const;
  // For shallow fusion. Its tokens are the labels, and it may outlive this.
  std::unique_ptr<search::LanguageModel> NewSession() const;
  // Whether several threads may score at once, each with its own session. If not, only the thread
  // that loaded the model may.
  bool allows_threads() const;

 private:
  std::shared_ptr<const Model> model_;
};

}  // namespace cairn::train

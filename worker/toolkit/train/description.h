// All that is needed to build a model again, which every checkpoint carries.
#pragma once

#include <string>

#include "storage/formats/torch_checkpoint.h"
#include "worker/toolkit/data/vocabulary.h"
#include "worker/graph/network.h"

namespace cairn::train {

using Json = nlohmann::json;

struct LossType;

struct Description {
  Json model;  // The `train` kind's parameters of these names.
  Json loss;
  data::InputType input;
  data::Vocabulary vocabulary;
  std::string captured;  // For a PyTorch module, its inference.pt2 (see captured_network.h).
  // For a module or a step that runs in Python: their code, and how to call it. Null otherwise.
  Json live;

  static absl::StatusOr<Description> Parse(const std::string& text);
  static absl::StatusOr<Description> Of(const formats::TorchCheckpoint& checkpoint);
  std::string ToText() const;

  bool has_live_module() const { return !live.is_null() && !live.at("model").is_null(); }
  bool is_users_module() const { return !captured.empty() || has_live_module(); }
  // For files that only need to say what the outputs stand for.
  Description WithoutModule() const { return {model, loss, input, vocabulary}; }

  std::string loss_name() const { return loss.at("type"); }
  const LossType& loss_type() const;
  // The names of the model's outputs: the labels, and what the loss adds to them.
  std::vector<std::string> OutputNames() const;
  // Which of them is the blank, if the loss has one.
  int32_t blank() const { return vocabulary.blank_index(); }
  // A captured module's is for inference only, and a live module's graphs are empty.
  absl::StatusOr<graph::Network> BuildNetwork() const;
  // Adds the functions that the loss brings to the layers or the module.
  absl::StatusOr<graph::Network> Completed(absl::StatusOr<graph::Network> network) const;
};

}  // namespace cairn::train

// All that is needed to build a model again, which every checkpoint carries.
#pragma once

#include <string>

#include "proto/params/parts/loss.h"
#include "proto/spec/struct_json.h"
#include "storage/formats/checkpoints/torch_checkpoint.h"
#include "worker/graph/network.h"
#include "worker/toolkit/data/labels/vocabulary.h"

namespace cairn::train {

using Json = nlohmann::json;

struct Description;

// What a loss asks of the model's shape. The rest of a loss is in losses/loss_type.h.
struct LossLayout {
  // Gives a name for each of the model's outputs: the labels, and those that the loss adds, such as
  // a blank. Every loss must set this.
  std::vector<std::string> (*output_names)(const Description& description);
  // Whether the targets are one class for each output frame, and not a sequence of labels.
  bool is_framewise = false;
  // Whether built-in layers end in a linear layer onto the outputs. If not, the loss's own
  // functions take what the last layer gives.
  bool adds_output_layer = true;
  // Whether `train` and `dev` are text, whose labels are also the model's frames.
  bool reads_text = false;
  // If set, it says after which of the built-in layers the loss wants further output layers.
  std::vector<graph::Tap> (*taps)(const Description& description) = nullptr;
  // If set, it adds the loss's own parts, such as a decoder, to the layers or the module.
  absl::Status (*add_functions)(const Description& description, graph::Network& network) = nullptr;
};

// Null if this version of cairn has no loss of that name. A checkpoint names its loss, so loading
// one has to look that up in the table of all losses. losses/table.cc defines this function.
const LossLayout* FindLossLayout(std::string_view name);

struct Description {
  Json model;  // These two are the `train` job's parameters `model` and `loss`.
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
  const LossLayout& loss_layout() const;
  // The loss's parameters as its own struct, which is one of those of params::Loss.
  template <typename Options>
  Options LossOptions() const {
    return std::get<Options>(params::FromJson<params::Loss>(loss).value());
  }
  // The names of the model's outputs: the labels, and what the loss adds to them.
  std::vector<std::string> OutputNames() const;
  // Which of them is the blank, if the loss has one.
  int32_t blank() const { return vocabulary.blank_index(); }
  // Builds the model's graphs. Those of a captured module serve only for inference, and those of a
  // module that runs in Python are empty.
  absl::StatusOr<graph::Network> BuildNetwork() const;
  // Adds the functions that the loss brings to the layers or the module.
  absl::StatusOr<graph::Network> Completed(absl::StatusOr<graph::Network> network) const;
};

}  // namespace cairn::train

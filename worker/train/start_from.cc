#include "worker/train/start_from.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "storage/formats/model_dir.h"

namespace cairn::train {
namespace {

bool StartsAfresh(const graph::Weight& weight, const std::vector<std::string>& except) {
  return std::ranges::any_of(except, [&](const std::string& name) {
    return weight.name == name || weight.name.starts_with(name + ".");
  });
}

// The features are read by the first layer that learns, and by any before it.
absl::Status CheckStartingFeatures(const Description& other, const Model& model,
                                   const std::vector<std::string>& except) {
  const absl::Status same = other.input.CheckSame(model.description().input);
  if (same.ok()) return same;
  std::vector<std::string> kept;
  for (const graph::Weight& weight : model.network().training.weights) {
    if (!weight.in_state_dict) continue;
    const std::string layer = weight.name.substr(0, weight.name.rfind('.'));
    if (!StartsAfresh(weight, except) && std::ranges::count(kept, layer) == 0)
      kept.push_back(layer);
    if (weight.trainable) break;
  }
  if (kept.empty()) return absl::OkStatus();
  return Invalid("its model has learnt other features than `train`: ", same.message(),
                 "; compute them alike, or add `except: [", absl::StrJoin(kept, ", "), "]`");
}

absl::Status CheckStartingLabels(const Description& other, const Model& model,
                                 const std::vector<std::string>& except) {
  const std::vector<std::string> outputs = model.description().OutputNames();
  if (other.OutputNames() == outputs) return absl::OkStatus();
  const bool is_captured = !model.description().captured.empty();
  // A module's last layer can have any name, but it has a row for each output.
  const auto renews_outputs = [&](const graph::Weight& weight) {
    return StartsAfresh(weight, except) &&
           (is_captured ? std::ranges::count(weight.shape, std::ssize(outputs)) > 0
                        : weight.name == "output.weight");
  };
  if (std::ranges::any_of(model.network().training.weights, renews_outputs))
    return absl::OkStatus();
  return Invalid("its outputs stand for other labels; add `except: [",
                 is_captured ? "the last layer's name" : "output", "]`");
}

}  // namespace

absl::Status StartFrom(const fs::path& checkpoint, const std::vector<std::string>& except,
                       Model& model) {
  CAIRN_ASSIGN_OR_RETURN(const fs::path path, formats::LocateCheckpoint(checkpoint));
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::TorchCheckpoint::Open(path));
  if (file->root().Find(formats::kModelDescriptionKey) != nullptr) {
    CAIRN_ASSIGN_OR_RETURN(const Description other, Description::Of(*file));
    CAIRN_RETURN_IF_ERROR(CheckStartingFeatures(other, model, except));
    CAIRN_RETURN_IF_ERROR(CheckStartingLabels(other, model, except));
  }
  const absl::Status status = model.LoadWeights(*file, except);
  if (status.ok()) return absl::OkStatus();
  return Invalid(status.message(), "; `except` lists the layers that start afresh");
}

}  // namespace cairn::train

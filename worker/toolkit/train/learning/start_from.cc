#include "worker/toolkit/train/learning/start_from.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "storage/formats/checkpoints/model_dir.h"

namespace cairn::train {
namespace {

// A checkpoint whose weights also have the names that a plain module of today's PyTorch gives them.
class UsualNames : public formats::TensorFile {
 public:
  explicit UsualNames(const formats::TensorFile& file) : file_(file), weights_(file.weights()) {
    for (const auto& [stored, index] : file.weights()) {
      // DistributedDataParallel and torch.compile wrap a module.
      std::string name = absl::StrReplaceAll(stored, {{"_orig_mod.", ""}});
      if (name.starts_with("module.")) name.erase(0, name.find('.') + 1);
      weights_.emplace(name, index);
      for (const auto& [old, now] : {std::pair("weight_g", "parametrizations.weight.original0"),
                                     {"weight_v", "parametrizations.weight.original1"}}) {
        std::string_view layer = name;
        if (absl::ConsumeSuffix(&layer, old)) weights_.emplace(absl::StrCat(layer, now), index);
      }
    }
  }

  const std::map<std::string, size_t>& weights() const override { return weights_; }
  const formats::TensorType& type(size_t index) const override { return file_.type(index); }
  absl::StatusOr<std::string> Read(size_t index) const override { return file_.Read(index); }

 private:
  const formats::TensorFile& file_;
  std::map<std::string, size_t> weights_;
};

bool StartsAfresh(const graph::Weight& weight, const std::vector<std::string>& except) {
  return std::ranges::any_of(except, [&](const std::string& name) {
    return weight.name == name || weight.name.starts_with(name + ".");
  });
}

// The weights that the frames meet, up to the first that learn. A module may declare its layers in
// any order, so this follows the graph.
std::set<const graph::Weight*> WeightsThatReadFrames(const graph::Graph& graph) {
  struct Sources {
    bool frames = false;
    std::set<const graph::Weight*> weights;
  };
  std::map<int, Sources> sources;  // By value.
  sources[graph.inputs[0].id].frames = true;
  for (const graph::Weight& weight : graph.weights) sources[weight.value.id].weights = {&weight};
  for (const graph::Node& node : graph.nodes) {
    if (node.op.starts_with("aten::sym_")) continue;  // A size says nothing of the values.
    Sources all;
    for (const graph::Value input : node.Inputs()) {
      const Sources& own = sources[input.id];
      all.frames = all.frames || own.frames;
      all.weights.insert(own.weights.begin(), own.weights.end());
    }
    if (all.frames && std::ranges::any_of(all.weights, &graph::Weight::trainable))
      return all.weights;
    for (const graph::Value result : node.results) sources[result.id] = all;
  }
  return {};
}

// A live module has no graph, but its capture job has watched it run.
std::set<const graph::Weight*> FirstWeights(const Model& model) {
  if (!model.description().has_live_module())
    return WeightsThatReadFrames(model.network().training);
  const std::set<std::string> names = model.description().live.at("first_weights");
  std::set<const graph::Weight*> weights;
  for (const graph::Weight& weight : model.declared()) {
    if (names.contains(weight.name)) weights.insert(&weight);
  }
  return weights;
}

absl::Status CheckStartingFeatures(const Description& other, const Model& model,
                                   const std::vector<std::string>& except) {
  absl::Status same = other.input.CheckSame(model.description().input);
  if (same.ok()) return same;
  std::set<std::string> kept;
  for (const graph::Weight* weight : FirstWeights(model)) {
    if (weight->in_state_dict && !StartsAfresh(*weight, except))
      kept.insert(weight->name.substr(0, weight->name.rfind('.')));
  }
  if (kept.empty()) return absl::OkStatus();
  return Invalid("its model has learnt other features than `train`: ", same.message(),
                 "; compute them alike, or add `except: [", absl::StrJoin(kept, ", "), "]`");
}

// The built-in layers that have a part for each label, and that `except` keeps. They are those that
// would have another shape with one more label.
absl::StatusOr<std::set<std::string>> LayersOfLabels(const Model& model,
                                                     const std::vector<std::string>& except) {
  Description wider = model.description();
  wider.vocabulary =
      data::Vocabulary::FromClassNames(std::vector<std::string>(wider.vocabulary.size() + 1));
  if (wider.loss_layout().reads_text) wider.input.classes = std::ssize(wider.OutputNames());
  graph::Network bare = model.network();
  bare.functions.clear();
  CAIRN_ASSIGN_OR_RETURN(const graph::Network network, wider.is_users_module()
                                                           ? wider.Completed(std::move(bare))
                                                           : wider.BuildNetwork());
  std::set<std::string> layers;
  const auto compare = [&](const graph::Graph& own, const graph::Graph& other) {
    for (size_t i = 0; const graph::Weight& weight : own.weights) {
      if (weight.shape != other.weights.at(i++).shape && !StartsAfresh(weight, except))
        layers.insert(weight.name.substr(0, weight.name.rfind('.')));
    }
  };
  compare(model.network().training, network.training);
  for (const auto& [name, function] : model.network().functions)
    compare(function.training, network.functions.at(name).training);
  return layers;
}

absl::Status CheckStartingLabels(const Description& other, const Model& model,
                                 const std::vector<std::string>& except) {
  const std::vector<std::string> outputs = model.description().OutputNames();
  if (other.OutputNames() == outputs) return absl::OkStatus();
  const bool is_module = model.description().is_users_module();
  // A module's last layer can have any name, but it has a row for each output.
  const auto renews_outputs = [&](const graph::Weight& weight) {
    return StartsAfresh(weight, except) &&
           (is_module ? std::ranges::count(weight.shape, std::ssize(outputs)) > 0
                      : weight.name == "output.weight");
  };
  CAIRN_ASSIGN_OR_RETURN(std::set<std::string> kept, LayersOfLabels(model, except));
  if (model.description().loss_layout().adds_output_layer &&
      std::ranges::none_of(model.declared(), renews_outputs))
    kept.insert(is_module ? "the last layer's name" : "output");
  if (kept.empty()) return absl::OkStatus();
  return Invalid("its outputs stand for other labels; add `except: [", absl::StrJoin(kept, ", "),
                 "]`");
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
  const absl::Status status = model.LoadWeights(UsualNames(*file), except);
  if (status.ok()) return absl::OkStatus();
  return Invalid(status.message(), "; `except` lists the layers that start afresh");
}

}  // namespace cairn::train

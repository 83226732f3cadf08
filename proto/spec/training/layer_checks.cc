// Finds the mistakes in a model's layers that show before a job runs. A number or a flag may still
// be a reference to another job's output, and is then left for the job's start.
#include <set>

#include "base/status.h"
#include "proto/spec/training/parts.h"

namespace cairn::spec {
namespace {

bool HasBlocks(const Json& layer) {
  return layer["type"] == "conformer" || layer["type"] == "transformer";
}

absl::Status CheckLayer(const Json& layer, bool is_first) {
  if (!is_first && layer["type"] == "normalize")
    return Invalid("`normalize` measures the features, so it must be the first layer");
  if (!is_first && layer["type"] == "embedding")
    return Invalid("`embedding` reads the input's classes, so it must be the first layer");
  if (!HasBlocks(layer)) return absl::OkStatus();
  if (layer["causal"] == true && !layer["chunk_size"].is_null())
    return Invalid("give `causal` or `chunk_size`; with chunks, a frame sees the rest of its own");
  if (layer["causal"] == false && layer["chunk_size"].is_null() && !layer["left_context"].is_null())
    return Invalid("`left_context` needs `causal: true` or a `chunk_size`");
  return absl::OkStatus();
}

absl::Status CheckIntermediateCtc(const Json& losses, const Json& layers) {
  std::set<std::pair<Json, Json>> places;
  for (const Json& loss : losses) {
    if (layers.is_null()) {
      return Invalid(
          "it lies within built-in `layers`; for a module of your own, compute it in the step of "
          "`loss: {type: python}`");
    }
    const Json &number = loss["layer"], &block = loss["block"];
    if (!number.is_number()) continue;
    if (!places.emplace(number, block).second) return Invalid("it names one place twice");
    if (number >= layers.size()) {
      return Invalid("there is no layer ", number.dump(), "; the model has ", layers.size(),
                     ", which count from 0");
    }
    const Json& layer = layers[number.get<size_t>()];
    if (!block.is_number()) continue;
    if (!HasBlocks(layer)) {
      return Invalid("layer ", number.dump(), " is ", layer["type"].dump(),
                     ", which has no blocks; layers count from 0");
    }
    if (layer["blocks"].is_number() && block >= layer["blocks"]) {
      return Invalid("there is no block ", block.dump(), "; layer ", number.dump(), " has ",
                     layer["blocks"].dump(), ", which count from 0");
    }
  }
  return absl::OkStatus();
}

// Says how the layer lets a position see later ones, or gives empty text if it does not. The job
// also tests the whole model for this, which covers a user's module.
std::string HowItSeesTheFuture(const Json& layer) {
  const Json& type = layer["type"];
  if (type == "lstm" && layer["bidirectional"] == true)
    return "it also reads backwards; set `bidirectional: false`";
  if (HasBlocks(layer) && layer["causal"] == false && layer["chunk_size"] != 1)
    return "it attends to later labels; set `causal: true`, without a `chunk_size`";
  if (type == "batch_norm" || (type == "conformer" && layer["conv_norm"] == "batch"))
    return "batch norm's statistics include later labels; use a layer norm";
  if (type == "conv_subsampling" || (type == "stack" && layer["frames"] != 1))
    return "it joins each label with the next; leave it out";
  return "";
}

absl::Status CheckLanguageModel(const Json& params) {
  const Json& labels = params["labels"];
  if (labels["type"] == "classes" || labels["type"] == "alignments")
    return Invalid("labels: a language model learns from text, which has no classes");
  for (const char* name : {"spec_augment", "front_end", "speed_perturbation"}) {
    if (!params.value(name, Json()).empty())
      return Invalid(name, ": a language model learns from text, not from speech");
  }
  const Json& layers = params["model"]["layers"];
  if (!layers.is_array()) return absl::OkStatus();
  if (layers.empty() || layers[0]["type"] != "embedding")
    return Invalid("model: a language model's first layer must be `embedding`");
  for (size_t i = 0; i < layers.size(); ++i) {
    if (const std::string how = HowItSeesTheFuture(layers[i]); !how.empty()) {
      return Invalid("model: layers[", i,
                     "] would let a language model see what it is to predict, since ", how);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckLayers(const Json& params) {
  const Json &layers = params["model"]["layers"], &loss = params["loss"];
  for (size_t i = 0; layers.is_array() && i < layers.size(); ++i)
    CAIRN_RETURN_IF_ERROR(WithContext(CheckLayer(layers[i], i == 0), "model"));
  if (loss["type"] == "language_model") return CheckLanguageModel(params);
  return WithContext(CheckIntermediateCtc(loss.value("intermediate_ctc", Json()), layers),
                     "loss: intermediate_ctc");
}

}  // namespace cairn::spec

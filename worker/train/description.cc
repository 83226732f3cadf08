#include "worker/train/description.h"

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "worker/train/captured_network.h"
#include "worker/train/topology.h"

namespace cairn::train {
namespace {

constexpr int kFormat = 1;

}  // namespace

absl::StatusOr<Description> Description::Of(const formats::TorchCheckpoint& checkpoint) {
  const formats::PyValue* text = checkpoint.root().Find(formats::kModelDescriptionKey);
  if (text == nullptr) {
    return Invalid(
        "it does not describe its model, so it is not from a `train` job; `start_from` "
        "can take its weights");
  }
  return Parse(text->text);
}

absl::StatusOr<Description> Description::Parse(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    if (json.at("format") != kFormat) {
      return Invalid("its model has format ", json["format"].dump(),
                     "; use a later version of cairn");
    }
    CAIRN_ASSIGN_OR_RETURN(data::Vocabulary vocabulary,
                           data::Vocabulary::FromJson(json.at("labels")));
    const Json& input = json.at("input");
    std::string captured;
    if (!absl::Base64Unescape(json.value("captured", ""), &captured)) {
      return Invalid("its model's graph is damaged");
    }
    return Description{json.at("model"),
                       json.at("loss"),
                       {input.at("dim"), input.at("classes"), input.at("settings")},
                       std::move(vocabulary),
                       std::move(captured)};
  } catch (const Json::exception& error) {
    return Invalid("its model's description is damaged: ", error.what());
  }
}

std::string Description::ToText() const {
  Json json = {
      {"format", kFormat},
      {"model", model},
      {"loss", loss},
      {"input", {{"dim", input.dim}, {"classes", input.classes}, {"settings", input.settings}}},
      {"labels", vocabulary.ToJson()}};
  if (!captured.empty()) json["captured"] = absl::Base64Escape(captured);
  return json.dump();
}

std::vector<std::string> Description::OutputNames() const {
  if (loss_type() == "cross_entropy") return vocabulary.labels();
  return Topology(loss, vocabulary.size()).OutputNames(vocabulary.labels());
}

absl::StatusOr<graph::Network> Description::BuildNetwork() const {
  if (!captured.empty()) return InferenceNetwork(captured);
  return graph::BuildNetwork(model.at("layers"), {.input_dim = input.dim,
                                                  .input_classes = input.classes,
                                                  .outputs = std::ssize(OutputNames())});
}

}  // namespace cairn::train

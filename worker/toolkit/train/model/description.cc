#include "worker/toolkit/train/model/description.h"

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "worker/toolkit/train/input/front_end_graph.h"
#include "worker/toolkit/train/model/captured_network.h"

namespace cairn::train {
namespace {

constexpr int kFormat = 1;
constexpr int kFormatWithLiveModule = 2;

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
    if (json.at("format") != kFormat && json["format"] != kFormatWithLiveModule) {
      return Invalid("its model has format ", json["format"].dump(),
                     "; use a later version of cairn");
    }
    if (const std::string loss = json.at("loss").at("type"); FindLossLayout(loss) == nullptr)
      return Invalid("its model has the loss `", loss, "`; use a later version of cairn");
    CAIRN_ASSIGN_OR_RETURN(data::Vocabulary vocabulary,
                           data::Vocabulary::FromJson(json.at("labels")));
    const Json& input = json.at("input");
    std::string captured;
    if (!absl::Base64Unescape(json.value("captured", ""), &captured)) {
      return Invalid("its model's graph is damaged");
    }
    return Description{
        json.at("model"),
        json.at("loss"),
        {input.at("dim"), input.at("classes"), input.at("settings"), input.value("front_end", "")},
        std::move(vocabulary),
        std::move(captured),
        json.value("live", Json())};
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
  if (!input.front_end.empty()) json["input"]["front_end"] = input.front_end;
  if (!captured.empty()) json["captured"] = absl::Base64Escape(captured);
  if (has_live_module()) json.update({{"format", kFormatWithLiveModule}, {"live", live}});
  return json.dump();
}

const LossLayout& Description::loss_layout() const { return *FindLossLayout(loss_name()); }

std::vector<std::string> Description::OutputNames() const {
  return loss_layout().output_names(*this);
}

absl::StatusOr<graph::Network> Description::BuildNetwork() const {
  if (!captured.empty()) return Completed(InferenceNetwork(captured));
  if (has_live_module())
    return Completed(
        graph::Network{.subsampling = live.at("subsampling"), .output_dim = live.at("output_dim")});
  const int64_t outputs = loss_layout().adds_output_layer ? std::ssize(OutputNames()) : 0;
  graph::NetworkShape shape{input.dim, input.classes, outputs};
  if (loss_layout().taps != nullptr) shape.taps = loss_layout().taps(*this);
  CAIRN_ASSIGN_OR_RETURN(graph::Network network, graph::BuildNetwork(model.at("layers"), shape));
  if (input.is_waveform()) TakeWaveforms(network);
  return Completed(std::move(network));
}

absl::StatusOr<graph::Network> Description::Completed(
    absl::StatusOr<graph::Network> network) const {
  if (network.ok() && loss_layout().add_functions != nullptr)
    CAIRN_RETURN_IF_ERROR(loss_layout().add_functions(*this, *network));
  return network;
}

}  // namespace cairn::train

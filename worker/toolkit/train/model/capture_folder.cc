#include "worker/toolkit/train/model/capture_folder.h"

#include "base/status.h"
#include "storage/files/file.h"
#include "worker/toolkit/train/model/captured_network.h"

namespace cairn::train {
namespace {

constexpr int kCaptureFormat = 1;
constexpr int kLiveCaptureFormat = 2;

}  // namespace

bool RunsLive(const fs::path& folder) {
  const absl::StatusOr<std::string> text = ReadFile(folder / "capture.json");
  return text.ok() && Json::parse(*text).contains("live");
}

absl::StatusOr<graph::Network> TrainingNetwork(const fs::path& folder, Description& description) {
  const absl::StatusOr<std::string> text = ReadFile(folder / "capture.json");
  CAIRN_RETURN_IF_ERROR(WithContext(text.status(), "model.captured is not from a `capture` job"));
  const Json facts = Json::parse(*text);
  if (facts.at("format") != kCaptureFormat && facts["format"] != kLiveCaptureFormat) {
    return Invalid("model.captured has format ", facts["format"].dump(), "; use a later cairn");
  }
  const size_t outputs = description.OutputNames().size();
  if (facts.at("input_dim") != description.input.dim || facts.at("outputs") != outputs ||
      facts.at("input_classes") != description.input.classes) {
    return Invalid("model.captured maps ", facts["input_dim"].dump(), " features to ",
                   facts["outputs"].dump(), " outputs, but this training has ",
                   description.input.dim, " and ", outputs,
                   "; give the `capture` job the same train, labels and loss");
  }
  if (facts.at("subsampling") == 0 && description.loss_layout().is_framewise) {
    return Invalid(
        "cross_entropy needs a model whose lengths are the input's divided by a whole number and "
        "rounded up; pad its convolutions, or use another loss");
  }
  description.live = facts.value("live", Json());
  const Json step = description.live.is_null() ? Json() : description.live.at("step");
  if (step.is_null() == description.loss.contains("step") ||
      facts.at("model").is_null() == description.model.is_null()) {
    return Invalid(
        "model.captured was made for another loss or model; give the `capture` job the same");
  }
  // Checkpoints are passed around, so they name no folder of this machine.
  if (!step.is_null()) description.loss.update({{"step", step}, {"folder", nullptr}});
  if (!facts["model"].is_null()) description.model = facts["model"];
  if (!description.live.is_null()) return description.BuildNetwork();
  CAIRN_ASSIGN_OR_RETURN(description.captured, ReadFile(folder / "inference.pt2"));
  return description.Completed(ReadCapturedNetwork(folder, facts["subsampling"]));
}

}  // namespace cairn::train

#include "worker/toolkit/train/model/onnx_model.h"

#include "base/status.h"
#include "storage/files/digest.h"

namespace cairn::train {

std::pair<at::Tensor, at::Tensor> OnnxModel::InputsOf(const data::Batch& batch,
                                                      const data::InputType& input) {
  if (input.front_end.empty()) {
    const DeviceBatch placed = OnDevice(batch, {at::kCPU, input.dim});
    return {placed.tensors.frames, placed.host_lengths};
  }
  const SampleTensors tensors =
      SampleTensors::Of(batch, {batch.size(), batch.max_length}, at::kCPU);
  return {tensors.samples, tensors.counts};
}

absl::StatusOr<std::unique_ptr<OnnxModel>> OnnxModel::Open(const fs::path& path, int threads) {
  CAIRN_ASSIGN_OR_RETURN(auto session, OnnxSession::Open(path, threads));
  const std::optional<std::string> text = session->Metadata(formats::kModelDescriptionKey);
  if (!text) {
    return Invalid(path.native(),
                   " does not say what its outputs stand for; export a `train` job's checkpoint "
                   "with onnx_export, giving nothing but the checkpoint, and take its `model`");
  }
  CAIRN_ASSIGN_OR_RETURN(Description description, Description::Parse(*text));
  const Json digests = Json::parse(session->Metadata(kFunctionsKey).value_or("{}"));
  std::unique_ptr<OnnxModel> model(new OnnxModel(std::move(session), std::move(description)));
  for (const auto& [name, digest] : digests.items()) {
    const fs::path file = fs::canonical(path).replace_filename(name + ".onnx");
    const absl::StatusOr<std::string> found = DigestFile(file);
    if (!found.ok()) {
      return Invalid(path.native(), " needs ", name,
                     ".onnx beside it, as onnx_export wrote it: ", found.status().message());
    }
    if (*found != digest.get<std::string>()) {
      return Invalid(file.native(), " is not the one that was exported with ",
                     path.filename().native(),
                     "; keep an export's files together, in a folder of their own");
    }
    CAIRN_ASSIGN_OR_RETURN(model->functions_[name], OnnxSession::Open(file, threads));
  }
  return model;
}

ModelOutput OnnxModel::Forward(const data::Batch& batch) const {
  const auto [values, counts] = InputsOf(batch, description_.input);
  const std::vector<at::Tensor> outputs = main_->Run({values, counts});
  TORCH_CHECK(
      outputs.size() >= 2 && outputs[0].is_floating_point() && !outputs[1].is_floating_point(),
      "the ONNX model must give float32 logits and int64 lengths");
  const auto* first = outputs[1].const_data_ptr<int64_t>();
  ModelOutput output{
      outputs[0], {first, first + outputs[1].numel()}, {outputs.begin() + 2, outputs.end()}};
  output.Check(batch);
  return output;
}

std::vector<at::Tensor> OnnxModel::Call(const std::string& function,
                                        const std::vector<at::Tensor>& inputs) const {
  TORCH_CHECK(functions_.contains(function), "the ONNX model was exported without its ", function);
  return functions_.at(function)->Run(inputs);
}

}  // namespace cairn::train

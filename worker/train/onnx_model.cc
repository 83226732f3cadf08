#include "worker/train/onnx_model.h"

#include <ATen/ops/from_blob.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <array>

#include "base/status.h"

namespace cairn::train {

namespace {

// Samples if the model has a front end, and otherwise frames; and their lengths.
std::pair<at::Tensor, at::Tensor> InputsOf(const data::Batch& batch, const data::InputType& input) {
  if (input.front_end.empty()) {
    const DeviceBatch placed = OnDevice(batch, {at::kCPU, input.dim});
    return {placed.tensors.frames, placed.host_lengths};
  }
  const SampleTensors tensors =
      SampleTensors::Of(batch, {batch.size(), batch.max_length}, at::kCPU);
  return {tensors.samples, tensors.counts};
}

}  // namespace

struct OnnxModel::Runtime {
  Ort::Env environment{ORT_LOGGING_LEVEL_FATAL};
  Ort::Session session{nullptr};
};

OnnxModel::OnnxModel(std::unique_ptr<Runtime> runtime, Description description)
    : runtime_(std::move(runtime)), description_(std::move(description)) {}

OnnxModel::~OnnxModel() = default;

absl::StatusOr<std::unique_ptr<OnnxModel>> OnnxModel::Open(const fs::path& path, int threads) {
  auto runtime = std::make_unique<Runtime>();
  try {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(threads);
    options.AddConfigEntry("session.intra_op.allow_spinning", "0");
    runtime->session = Ort::Session(runtime->environment, path.c_str(), options);
  } catch (const Ort::Exception& error) {
    return Invalid("ONNX Runtime cannot load ", path.native(), ": ", error.what());
  }
  const Ort::AllocatedStringPtr text =
      runtime->session.GetModelMetadata().LookupCustomMetadataMapAllocated(
          formats::kModelDescriptionKey, Ort::AllocatorWithDefaultOptions());
  if (text == nullptr) {
    return Invalid(path.native(),
                   " does not say what its outputs stand for; export a `train` job's checkpoint "
                   "with onnx_export, giving nothing but the checkpoint");
  }
  CAIRN_ASSIGN_OR_RETURN(Description description, Description::Parse(text.get()));
  return std::unique_ptr<OnnxModel>(new OnnxModel(std::move(runtime), std::move(description)));
}

ModelOutput OnnxModel::Forward(const data::Batch& batch) const {
  const Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU);
  const auto [values, counts] = InputsOf(batch, description_.input);
  const auto view = [&](auto* first, const at::Tensor& tensor) {
    return Ort::Value::CreateTensor(memory, first, tensor.numel(), tensor.sizes().data(),
                                    tensor.dim());
  };
  const std::array inputs = {view(values.data_ptr<float>(), values),
                             view(counts.data_ptr<int64_t>(), counts)};
  Ort::Session& session = runtime_->session;
  const std::vector<std::string> in = session.GetInputNames(), out = session.GetOutputNames();
  const std::array input_names = {in.at(0).c_str(), in.at(1).c_str()};
  const std::array output_names = {out.at(0).c_str(), out.at(1).c_str()};
  std::vector<Ort::Value> outputs =
      session.Run({}, input_names.data(), inputs.data(), inputs.size(), output_names.data(),
                  output_names.size());
  const auto logits = outputs[0].GetTensorTypeAndShapeInfo();
  const auto lengths = outputs[1].GetTensorTypeAndShapeInfo();
  TORCH_CHECK(logits.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT &&
                  lengths.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
              "the ONNX model must give float32 logits and int64 lengths");
  const auto* first = outputs[1].GetTensorData<int64_t>();
  ModelOutput output{at::from_blob(outputs[0].GetTensorMutableRawData(), logits.GetShape()).clone(),
                     {first, first + lengths.GetElementCount()}};
  output.Check(batch);
  return output;
}

}  // namespace cairn::train

#include "worker/toolkit/train/model/onnx_session.h"

#include <ATen/ops/from_blob.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include "base/status.h"

namespace cairn::train {
namespace {

constexpr auto kOnnxFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
constexpr auto kOnnxInt64 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;

std::vector<const char*> PointersTo(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  pointers.reserve(names.size());
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

}  // namespace

struct OnnxSession::Runtime {
  Ort::Env environment{ORT_LOGGING_LEVEL_FATAL};
  Ort::Session session{nullptr};
};

OnnxSession::OnnxSession(std::unique_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}

OnnxSession::~OnnxSession() = default;

absl::StatusOr<std::unique_ptr<OnnxSession>> OnnxSession::Open(const fs::path& path, int threads) {
  auto runtime = std::make_unique<Runtime>();
  try {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(threads);
    options.AddConfigEntry("session.intra_op.allow_spinning", "0");
    runtime->session = Ort::Session(runtime->environment, path.c_str(), options);
  } catch (const Ort::Exception& error) {
    return Invalid("ONNX Runtime cannot load ", path.native(), ": ", error.what());
  }
  return std::unique_ptr<OnnxSession>(new OnnxSession(std::move(runtime)));
}

std::optional<std::string> OnnxSession::Metadata(const char* key) const {
  const Ort::AllocatedStringPtr text =
      runtime_->session.GetModelMetadata().LookupCustomMetadataMapAllocated(
          key, Ort::AllocatorWithDefaultOptions());
  return text == nullptr ? std::nullopt : std::optional<std::string>(text.get());
}

std::vector<at::Tensor> OnnxSession::Run(const std::vector<at::Tensor>& inputs) const {
  Ort::Session& session = runtime_->session;
  const std::vector<std::string> in = session.GetInputNames(), out = session.GetOutputNames();
  TORCH_CHECK(in.size() == inputs.size(), "the ONNX model takes ", in.size(), " inputs, not ",
              inputs.size());
  const Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU);
  std::vector<at::Tensor> dense = inputs;
  std::vector<Ort::Value> views;
  for (at::Tensor& input : dense) {
    input = input.contiguous();
    const auto type = input.is_floating_point()          ? kOnnxFloat
                      : input.scalar_type() == at::kBool ? ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL
                                                         : kOnnxInt64;
    views.push_back(Ort::Value::CreateTensor(memory, input.data_ptr(), input.nbytes(),
                                             input.sizes().data(), input.dim(), type));
  }
  std::vector<at::Tensor> outputs;
  for (Ort::Value& value : session.Run({}, PointersTo(in).data(), views.data(), views.size(),
                                       PointersTo(out).data(), out.size())) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    const bool is_float = info.GetElementType() == kOnnxFloat;
    TORCH_CHECK(is_float || info.GetElementType() == kOnnxInt64,
                "the ONNX model must give float32 or int64");
    outputs.push_back(at::from_blob(value.GetTensorMutableRawData(), info.GetShape(),
                                    is_float ? at::kFloat : at::kLong)
                          .clone());
  }
  return outputs;
}

}  // namespace cairn::train

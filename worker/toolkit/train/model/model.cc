#include "worker/toolkit/train/model/model.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "base/status.h"
#include "storage/formats/checkpoints/model_dir.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/interpreter/host_twins.h"
#include "worker/toolkit/train/user_code/trust.h"

namespace cairn::train {
namespace {

using formats::PyValue;
using Start = graph::Weight::Start;

int64_t ByteSize(const graph::Weight& weight) {
  return c10::multiply_integers(weight.shape) * formats::InfoOf(weight.dtype).size;
}

// Each weight starts at a cache line.
int64_t PaddedBytes(const graph::Weight& weight) { return (ByteSize(weight) + 63) / 64 * 64; }

void CheckShapes(const at::Tensor& logits, at::IntArrayRef length_shape, int64_t rows) {
  TORCH_CHECK(logits.dim() == 3 && logits.size(0) == rows && length_shape == at::IntArrayRef{rows},
              "for ", rows, " sequences the model gives logits of ", logits.sizes(), " and ",
              c10::multiply_integers(length_shape), " lengths");
}

void CheckWithinLogits(const data::Batch& batch, std::span<const int64_t> lengths, int64_t time) {
  for (int64_t row = 0; row < batch.size(); ++row) {
    TORCH_CHECK(lengths[row] >= 0 && lengths[row] <= time, "the model gives '", batch.ids[row],
                "' the length ", lengths[row], ", but only ", time, " frames");
  }
}

}  // namespace

void ModelOutput::Check(const data::Batch& batch) const {
  CheckShapes(logits, {std::ssize(lengths)}, batch.size());
  CheckWithinLogits(batch, lengths, logits.size(1));
}

at::Tensor Model::Parameter::In(const at::Tensor& flat) const {
  return flat.narrow(0, offset, tensor.numel()).view(tensor.sizes());
}

Model::Model(Description description, graph::Network network, at::Device device)
    : description_(std::move(description)),
      network_(std::move(network)),
      training_(network_.training, device),
      inference_(network_.inference, device),
      live_(description_.live.is_null() ? nullptr
                                        : std::make_unique<LiveModule>(description_.live)),
      declared_(description_.has_live_module() ? live_->weights() : network_.training.weights) {
  const auto place_of = [&](const graph::Weight& weight) {
    return std::ranges::find(declared_, weight.name, &graph::Weight::name) - declared_.begin();
  };
  for (const auto& [name, function] : network_.functions) {
    for (const graph::Weight& weight : function.training.weights) {
      const int64_t place = place_of(weight);
      if (place == std::ssize(declared_)) declared_.push_back(weight);
      TORCH_CHECK(
          declared_[place].shape == weight.shape && declared_[place].start != Start::kCaptured,
          "the module has a weight named '", weight.name, "', and so has the loss's own ", name,
          "; rename the module's");
    }
  }
  PlaceWeights(device);
  for (const auto& [name, graphs] : network_.functions) {
    Function& function = functions_.try_emplace(name, graphs, device).first->second;
    for (const graph::Weight& weight : graphs.training.weights)
      function.weights.push_back(weights_[place_of(weight)]);
  }
}

void Model::PlaceWeights(at::Device device) {
  int64_t parameter_end = 0, buffer_end = 0;  // In bytes.
  for (const graph::Weight& weight : declared_) {
    (weight.trainable ? parameter_end : buffer_end) += PaddedBytes(weight);
  }
  constexpr int64_t kFloatBytes = sizeof(float);
  parameters_ = at::zeros({std::exchange(parameter_end, 0) / kFloatBytes}, at::device(device));
  buffers_ = at::zeros({std::exchange(buffer_end, 0)}, at::device(device).dtype(at::kByte));
  for (const graph::Weight& weight : declared_) {
    int64_t& offset = weight.trainable ? parameter_end : buffer_end;
    // Autograd must not see them as views, or one's change would count as a change of all.
    weights_.push_back((weight.trainable ? parameters_.view(at::kByte) : buffers_)
                           .narrow(0, offset, ByteSize(weight))
                           .view(ToScalarType(weight.dtype))
                           .view(weight.shape)
                           .variable_data()
                           .set_requires_grad(weight.trainable));
    if (weight.trainable)
      trainable_.push_back({weight.name, weights_.back(), offset / kFloatBytes});
    offset += PaddedBytes(weight);
    if (live_ && weights_.size() == live_->buffer_count()) changing_bytes_ = buffer_end;
  }
  if (live_) ShareWeightsWithPython();
  for (size_t i = 0; i < network_.captured_weights.size(); ++i) {
    if (const graph::Bytes& bytes = network_.captured_weights[i]) {
      weights_[i].detach().copy_(at::from_blob(const_cast<char*>(bytes->data()),
                                               weights_[i].sizes(), weights_[i].scalar_type()));
    }
  }
}

void Model::ShareWeightsWithPython() {
  const size_t own = live_->weights().size();
  std::vector<std::pair<std::string, at::Tensor>> others;
  for (size_t i = own; i < weights_.size(); ++i) {
    if (declared_[i].trainable) others.emplace_back(declared_[i].name, weights_[i]);
  }
  live_->MoveWeights(std::span(weights_).first(own), others, device());
  for (size_t i = 0, next = 0; i < own; ++i) {
    if (declared_[i].trainable) trainable_[next++].tensor = weights_[i];
  }
}

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const fs::path& checkpoint, at::Device device,
                                                   LoadOptions options) {
  CAIRN_ASSIGN_OR_RETURN(const fs::path path, formats::LocateCheckpoint(checkpoint));
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::TorchCheckpoint::Open(path));
  absl::StatusOr<Description> description = Description::Of(*file);
  CAIRN_RETURN_IF_ERROR(WithContext(description.status(), path.native()));
  const auto build = [&]() -> absl::StatusOr<std::unique_ptr<Model>> {
    CAIRN_ASSIGN_OR_RETURN(graph::Network network, description->BuildNetwork());
    auto model = std::make_unique<Model>(*description, std::move(network), device);
    CAIRN_RETURN_IF_ERROR(WithContext(model->LoadWeights(*file), path.native()));
    return model;
  };
  if (description->live.is_null()) return build();

  if (!options.trust_code)
    CAIRN_RETURN_IF_ERROR(WithContext(CheckTrusted(description->live), path.native()));
  CAIRN_RETURN_IF_ERROR(EnterPython());
  CAIRN_ASSIGN_OR_RETURN(std::unique_ptr<Model> model, build());
  const PyValue* state = file->root().Find(formats::kPythonStateKey, PyValue::Kind::kString);
  if (state == nullptr)
    return Invalid(path.native(), " lacks its module's `", formats::kPythonStateKey, "`");
  model->live_->RestoreState(state->text);
  if (!options.as_graph) return model;
  description->captured = model->live_->Capture();
  description->live = nullptr;
  return build();
}

std::string Model::Name() const {
  return description_.has_live_module() ? live_->place()
                                        : description_.model.value("place", "the model");
}

absl::Status Model::Initialize(int64_t seed, const data::Dataset& training_data) {
  // On the CPU, so that every device starts from the same weights.
  SeedDevice(at::kCPU, data::Random(data::Purpose::kWeights, {seed}).Next());
  data::FeatureStatistics statistics;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const graph::Weight& weight = declared_[i];
    if (weight.start == Start::kCaptured) continue;
    at::Tensor values = at::empty(weight.shape);
    if (weight.start == Start::kConstant) {
      values.fill_(weight.scale);
    } else if (weight.start == Start::kUniform) {
      values.uniform_(-weight.scale, weight.scale);
    } else if (weight.start == Start::kNormal) {
      values.normal_(0, weight.scale);
    } else {
      if (statistics.mean.empty()) {
        CAIRN_ASSIGN_OR_RETURN(statistics, data::MeasureFeatures(training_data));
      }
      values = at::tensor(weight.start == Start::kFeatureMean ? statistics.mean
                                                              : statistics.inverse_deviation);
    }
    weights_[i].detach().copy_(values);
  }
  return absl::OkStatus();
}

absl::Status Model::LoadWeights(const formats::TensorFile& file,
                                std::span<const std::string> skipped) {
  std::vector<bool> skips_any(skipped.size());
  for (size_t i = 0; i < weights_.size(); ++i) {
    const graph::Weight& weight = declared_[i];
    if (!weight.in_state_dict) continue;
    const std::string& name = weight.name;
    bool skip = false;
    for (size_t j = 0; j < skipped.size(); ++j) {
      if (name == skipped[j] || name.starts_with(skipped[j] + ".")) skips_any[j] = skip = true;
    }
    if (skip) continue;
    auto found = file.weights().find(name);
    for (const std::string& other : weight.tied_names) {
      if (found == file.weights().end()) found = file.weights().find(other);
    }
    if (found == file.weights().end()) return Invalid("it has no weight '", name, "'");
    CAIRN_RETURN_IF_ERROR(LoadTensor(file, found->second, name, weights_[i]));
  }
  for (size_t j = 0; j < skipped.size(); ++j) {
    if (!skips_any[j])
      return Invalid("the model has no layer or weight '", skipped[j], "' to leave out");
  }
  return absl::OkStatus();
}

PyValue Model::StateDict(TensorTable& table) const {
  PyValue dict = PyValue::Dict();
  for (size_t i = 0; i < weights_.size(); ++i) {
    const graph::Weight& weight = declared_[i];
    if (!weight.in_state_dict) continue;
    const PyValue tensor = table.Add(weights_[i]);
    dict.Add(PyValue::String(weight.name), tensor);
    for (const std::string& name : weight.tied_names) dict.Add(PyValue::String(name), tensor);
  }
  if (!live_) return dict;
  for (const auto& [name, view] : live_->Views()) dict.Add(PyValue::String(name), table.Add(view));
  return dict;
}

DeviceOutput Model::Forward(const BatchTensors& tensors, const DeviceBatch& batch,
                            Mode mode) const {
  const at::AutoGradMode gradients(mode.training);
  const Autocast autocast(device().type(), mode.bfloat16);
  const at::Tensor lengths = tensors.counts[BatchTensors::kFrames];
  const HostTwins twins(lengths, batch.host_lengths);
  const std::vector<at::Tensor> outputs =
      description_.has_live_module()
          ? live_->Forward(tensors.frames, lengths, mode.training)
          : (mode.training ? training_ : inference_).Run(weights_, {tensors.frames, lengths});
  DeviceOutput output{
      outputs[0].to(at::kFloat), outputs[1].flatten(), {outputs.begin() + 2, outputs.end()}};
  CheckShapes(output.logits, output.lengths.sizes(), lengths.size(0));
  // A module that a Python step has trained may never have had its forward() called, so the size of
  // its output is checked here.
  TORCH_CHECK(!description_.has_live_module() || output.logits.size(2) == network_.output_dim,
              Name(), " gives ", output.logits.size(2), " outputs for each frame, but must give ",
              network_.output_dim);
  return output;
}

std::vector<at::Tensor> Model::Call(const std::string& function,
                                    const std::vector<at::Tensor>& inputs, Mode mode) const {
  const at::AutoGradMode gradients(mode.training);
  const Autocast autocast(device().type(), mode.bfloat16);
  const Function& called = functions_.at(function);
  return (mode.training ? called.training : called.inference).Run(called.weights, inputs);
}

void Model::CheckLengths(const data::Batch& batch, std::span<const int64_t> lengths,
                         int64_t time) const {
  CheckWithinLogits(batch, lengths, time);
  const int64_t factor = network_.subsampling;
  if (factor == 0 || !description_.loss_layout().is_framewise) return;
  for (int64_t row = 0; row < batch.size(); ++row) {
    TORCH_CHECK(lengths[row] == (batch.lengths[row] + factor - 1) / factor, "the model makes ",
                lengths[row], " frames of the ", batch.lengths[row], " of '", batch.ids[row],
                "', but cross_entropy needs one for every ", factor);
  }
}

ModelOutput Model::Apply(data::Batch batch) const {
  const DeviceBatch placed = OnDevice(std::move(batch), {device(), description_.input.dim});
  const DeviceOutput output = Forward(placed.tensors, placed, {});
  const at::Tensor lengths = output.lengths.to(at::kCPU, at::kLong).contiguous();
  const std::span read(lengths.const_data_ptr<int64_t>(), lengths.numel());
  CheckLengths(placed.host, read, output.logits.size(1));
  return {output.logits, {read.begin(), read.end()}, output.more};
}

}  // namespace cairn::train

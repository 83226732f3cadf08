// A network with its weights on a device.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "worker/train/description.h"
#include "worker/train/feeder.h"
#include "worker/train/interpreter.h"
#include "worker/train/stored_tensors.h"

namespace cairn::train {

// Both are on the model's device, and have a row for each of the batch's.
struct DeviceOutput {
  at::Tensor logits;  // [row, time, output], float32.
  at::Tensor lengths;
};

struct ModelOutput {
  at::Tensor logits;  // [sequence, time, output], float32.
  std::vector<int64_t> lengths;

  // Throws unless it has logits and a length within them for each sequence, which a user's module
  // may fail to give.
  void Check(const data::Batch& batch) const;
};

class Model {
 public:
  // A trainable weight's place in parameters(), and in anything laid out like it.
  struct Parameter {
    std::string name;
    at::Tensor tensor;
    int64_t offset;

    at::Tensor In(const at::Tensor& flat) const;
  };

  // With all weights zero, or as they were captured.
  Model(Description description, graph::Network network, at::Device device);
  Model(const Model&) = delete;
  static absl::StatusOr<std::unique_ptr<Model>> Load(const fs::path& checkpoint, at::Device device);

  const Description& description() const { return description_; }
  const graph::Network& network() const { return network_; }
  at::Device device() const { return parameters_.device(); }
  // Trainable weights are views of one tensor, so that each update, norm or exchange is one call.
  const at::Tensor& parameters() const { return parameters_; }
  const at::Tensor& buffers() const { return buffers_; }  // The other weights, as bytes.
  const std::vector<Parameter>& trainable() const { return trainable_; }

  absl::Status Initialize(int64_t seed, const data::Dataset& training_data);
  // Every weight must be there, except the weights and layers named in `skipped`.
  absl::Status LoadWeights(const formats::TensorFile& file,
                           std::span<const std::string> skipped = {});
  formats::PyValue StateDict(TensorTable& table) const;

  // Waits for nothing, unless a user's module does. Records no gradients unless `training`.
  DeviceOutput Forward(const BatchTensors& batch, const at::Tensor& host_lengths, bool training,
                       bool bfloat16) const;
  // Throws if the lengths that Forward gave, once they are read, do not suit the batch or the loss.
  void CheckLengths(const data::Batch& batch, std::span<const int64_t> lengths, int64_t time) const;
  // Both of those, for inference.
  ModelOutput Apply(data::Batch batch) const;

 private:
  const Description description_;
  const graph::Network network_;
  const Interpreter training_;
  const Interpreter inference_;
  at::Tensor parameters_;
  at::Tensor buffers_;
  std::vector<at::Tensor> weights_;  // In the graph's order.
  std::vector<Parameter> trainable_;
};

}  // namespace cairn::train

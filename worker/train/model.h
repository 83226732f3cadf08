// A network with its weights on a device.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "worker/data/loader.h"
#include "worker/train/description.h"
#include "worker/train/interpreter.h"
#include "worker/train/stored_tensors.h"

namespace cairn::train {

struct ModelOutput {
  at::Tensor logits;  // [sequence, time, output], float32.
  std::vector<int64_t> lengths;

  // Throws unless it has a length within the logits for each sequence, which a user's module may
  // fail to give.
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

  // Records no gradients unless `training`.
  ModelOutput Forward(const data::Batch& batch, bool training, bool bfloat16 = false) const;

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

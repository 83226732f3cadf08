// A network with its weights on a device.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <span>

#include "worker/toolkit/train/input/feeder.h"
#include "worker/toolkit/train/interpreter/interpreter.h"
#include "worker/toolkit/train/model/description.h"
#include "worker/toolkit/train/model/stored_tensors.h"
#include "worker/toolkit/train/python/live_module.h"

namespace cairn::train {

struct LoadOptions {
  bool trust_code = false;
  // Captures a live module as a graph, in the state that the checkpoint has.
  bool as_graph = false;
};

struct Mode {
  bool training = false;  // If not, no gradients are recorded.
  bool bfloat16 = false;
};

// On the model's device, with a row for each of the batch's.
struct DeviceOutput {
  at::Tensor logits;  // [row, time, output], float32.
  at::Tensor lengths;
  std::vector<at::Tensor> more;  // The graph's further outputs.
};

struct ModelOutput {
  at::Tensor logits;  // [sequence, time, output], float32.
  std::vector<int64_t> lengths;
  std::vector<at::Tensor> more;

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

  // The weights start as zeros, or with the values that a user's module has given them.
  Model(Description description, graph::Network network, at::Device device);
  Model(const Model&) = delete;
  static absl::StatusOr<std::unique_ptr<Model>> Load(const fs::path& checkpoint, at::Device device,
                                                     LoadOptions options = {});

  const Description& description() const { return description_; }
  const graph::Network& network() const { return network_; }
  const LiveModule* live() const { return live_.get(); }  // Null unless Python code is run.
  std::string Name() const;  // For messages; of a user's module, with its file and line.
  at::Device device() const { return parameters_.device(); }
  // Trainable weights are views of one tensor, so that each update, norm or exchange is one call.
  const at::Tensor& parameters() const { return parameters_; }
  const at::Tensor& buffers() const { return buffers_; }  // The other weights, as bytes.
  // The part of buffers() that a live module may change, which leaves out its frozen parameters.
  at::Tensor changing_buffers() const { return buffers_.narrow(0, 0, changing_bytes_); }
  const std::vector<Parameter>& trainable() const { return trainable_; }
  // All weights: those of the main graph, and then those that only other functions have.
  const std::vector<graph::Weight>& declared() const { return declared_; }

  absl::Status Initialize(int64_t seed, const data::Dataset& training_data);
  // Every weight must be there, except the weights and layers named in `skipped`.
  absl::Status LoadWeights(const formats::TensorFile& file,
                           std::span<const std::string> skipped = {});
  formats::PyValue StateDict(TensorTable& table) const;

  // Runs the main graph on `tensors`, which are the batch's or copies of them. Waits for nothing,
  // unless a user's module does.
  DeviceOutput Forward(const BatchTensors& tensors, const DeviceBatch& batch, Mode mode) const;
  // Runs one of the network's further functions.
  std::vector<at::Tensor> Call(const std::string& function, const std::vector<at::Tensor>& inputs,
                               Mode mode = {}) const;
  // Throws if the lengths that Forward gave, once they are read, do not suit the batch or the loss.
  void CheckLengths(const data::Batch& batch, std::span<const int64_t> lengths, int64_t time) const;
  // Runs Forward and CheckLengths on a batch, for inference.
  ModelOutput Apply(data::Batch batch) const;

 private:
  struct Function {
    Function(const graph::Function& graphs, at::Device device)
        : training(graphs.training, device), inference(graphs.inference, device) {}

    Interpreter training;
    Interpreter inference;
    std::vector<at::Tensor> weights;
  };

  void PlaceWeights(at::Device device);
  void ShareWeightsWithPython();

  const Description description_;
  const graph::Network network_;
  const Interpreter training_;
  const Interpreter inference_;
  at::Tensor parameters_;
  at::Tensor buffers_;
  int64_t changing_bytes_ = 0;
  const std::unique_ptr<LiveModule> live_;
  std::vector<graph::Weight> declared_;
  std::vector<at::Tensor> weights_;  // In the same order.
  std::map<std::string, Function> functions_;
  std::vector<Parameter> trainable_;
};

}  // namespace cairn::train

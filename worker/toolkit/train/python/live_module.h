// A user's module and step that run in Python, called by the trainer's loop. Such code is said to
// run live, in contrast to a module that was captured as a graph.
#pragma once

#include <span>

#include "worker/graph/graph.h"
#include "worker/toolkit/train/python/bridge.h"

namespace cairn::train {

class LiveModule {
 public:
  // `facts` are a description's `live`. The process must be a Python (see EnterPython).
  explicit LiveModule(const nlohmann::json& facts);

  const PythonObject& object() const { return object_; }
  // Buffers come first. There are none if only the step is in Python.
  const std::vector<graph::Weight>& weights() const { return weights_; }
  size_t buffer_count() const { return buffer_count_; }
  const std::string& place() const { return place_; }  // As in "Net (model.py:5)".

  // The module copies its weights into `memory`, and works there from now on. The tensors in
  // `memory` are replaced by the module's own, which get the gradients. The `others` are the
  // weights of built-in layers, which a Python step may then read.
  void MoveWeights(std::span<at::Tensor> memory,
                   const std::vector<std::pair<std::string, at::Tensor>>& others,
                   at::Device device);

  // For Python's and NumPy's generators.
  void Seed(uint64_t seed) const;
  std::vector<at::Tensor> Forward(const at::Tensor& frames, const at::Tensor& lengths,
                                  bool training) const;
  // Leaves each weight's gradient in its grad(). With `retain`, another pass follows.
  void Backward(const at::Tensor& loss, bool retain) const;

  // The state dict's entries that are views of other weights.
  std::vector<std::pair<std::string, at::Tensor>> Views() const;
  // What has changed in Python since the module was built, such as a count of steps.
  std::string SaveState() const;
  void RestoreState(const std::string& state) const;
  // The bytes of an inference.pt2 (see captured_network.h) for the module as it is now.
  std::string Capture() const;

 private:
  PythonObject object_;
  std::vector<graph::Weight> weights_;
  size_t buffer_count_ = 0;
  std::string place_;
};

}  // namespace cairn::train

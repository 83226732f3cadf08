// Runs a graph through LibTorch's dispatcher, so autograd, autocast and devices work as in PyTorch.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "worker/graph/graph.h"

namespace cairn::train {

// Operators are looked up and constants converted once. Failures are exceptions, as LibTorch's
// are, and name the layer.
class Interpreter {
 public:
  // `graph` must outlive it.
  Interpreter(const graph::Graph& graph, at::Device device);
  ~Interpreter();

  std::vector<at::Tensor> Run(const std::vector<at::Tensor>& weights,
                              const std::vector<at::Tensor>& inputs) const;

 private:
  struct Step;

  const graph::Graph& graph_;
  at::Device device_;
  std::vector<Step> steps_;
};

at::ScalarType ToScalarType(formats::DType dtype);

}  // namespace cairn::train

// Runs a graph through LibTorch's dispatcher, so autograd, autocast and devices work as in PyTorch.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <vector>

#include "worker/graph/graph.h"
#include "worker/toolkit/train/interpreter/kernel.h"

namespace cairn::train {

// Operators are looked up and constants converted once. Failures are exceptions, as LibTorch's
// are, and name the layer.
class Interpreter {
 public:
  // `graph` must outlive it.
  Interpreter(const graph::Graph& graph, at::Device device);
  ~Interpreter();

  // Also carries out the graph's updates.
  std::vector<at::Tensor> Run(const std::vector<at::Tensor>& weights,
                              const std::vector<at::Tensor>& inputs) const;

 private:
  struct Step;

  Values Call(const std::vector<at::Tensor>& weights, const Values& inputs) const;

  const graph::Graph& graph_;
  at::Device device_;
  std::vector<Step> steps_;
};

at::ScalarType ToScalarType(formats::DType dtype);
formats::DType ToDType(at::ScalarType type);

}  // namespace cairn::train

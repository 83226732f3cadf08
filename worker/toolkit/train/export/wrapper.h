// Builds a program around another, which it calls once.
#pragma once

#include <span>
#include <vector>

#include "worker/graph/builder.h"
#include "worker/graph/program.h"

namespace cairn::train {

// Describes a tensor that is an input of a graph. A varying size is given as {.expression = NAME}.
graph::ValueInfo Port(std::string name, formats::DType dtype, std::vector<graph::Size> shape);

class Wrapper : public graph::Builder {
 public:
  explicit Wrapper(graph::Program inner);

  const std::vector<graph::ValueInfo>& inner_inputs() const { return inner_inputs_; }
  // The values of graph().weights, in the same order.
  std::vector<graph::Bytes>& weights() { return inner_.weights; }

  graph::Value AddInput(graph::ValueInfo info);
  // Gives the inner program's outputs.
  std::vector<graph::Value> CallInner(std::span<const graph::Value> arguments);
  graph::Program Finish(std::vector<graph::Value> outputs) &&;

 private:
  graph::Program inner_;  // Its graph keeps only its nodes, inputs and outputs.
  std::vector<graph::ValueInfo> inner_inputs_;
};

}  // namespace cairn::train

// Runs an operator's binding on PyTorch's tensors.
#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ops/torch/tensor.h"

namespace cairn::ops {

using Tensors = std::vector<Tensor>;
using Value = std::variant<std::monostate, Tensor, Tensors, std::vector<int64_t>, int64_t, double,
                           bool, std::string>;
// By name, in the schema's order. The first is a tensor, and its device is the call's.
using Arguments = std::vector<std::pair<std::string, Value>>;

struct Parameter {
  std::string type;  // As in "Tensor?".
  std::string name;
};
std::vector<Parameter> ParametersOf(std::string_view schema);
int64_t ResultCountOf(std::string_view schema);

// The tensors among the arguments that can get a gradient.
std::vector<std::pair<Name, Tensor>> DifferentiableTensors(const Operator& op,
                                                           const Arguments& arguments);

// The schema's results and, if `backward_follows`, what the backward pass needs.
Tensors RunForward(const Operator& op, const Arguments& arguments, bool backward_follows);

// `wanted` indexes DifferentiableTensors. Returns their gradients.
Tensors RunBackward(const Operator& op, const Arguments& arguments, Tensors results,
                    Tensors result_gradients, const std::vector<int64_t>& wanted);

}  // namespace cairn::ops

// Runs an operator's binding on the dispatcher's values.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <vector>

#include "ops/bindings/call.h"

namespace cairn::ops {

// Calls visit(name, tensor) for each tensor among the arguments that can get a gradient.
void VisitDifferentiable(const Operator& op, const c10::FunctionSchema& schema,
                         c10::ArrayRef<c10::IValue> arguments,
                         const std::function<void(Name, const at::Tensor&)>& visit);

// The schema's results and, if `backward_follows`, what the backward pass needs.
std::vector<at::Tensor> RunForward(const Operator& op, const c10::FunctionSchema& schema,
                                   c10::ArrayRef<c10::IValue> arguments, bool backward_follows);

// `wanted` counts tensors as VisitDifferentiable does. Returns their gradients.
std::vector<at::Tensor> RunBackward(const Operator& op, const c10::FunctionSchema& schema,
                                    c10::ArrayRef<c10::IValue> arguments,
                                    std::vector<at::Tensor> results,
                                    std::vector<at::Tensor> result_gradients,
                                    const std::vector<int64_t>& wanted);

}  // namespace cairn::ops

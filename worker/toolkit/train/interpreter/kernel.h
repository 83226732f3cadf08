// What the interpreter and its operators pass to each other, and how to call one of LibTorch's.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <string>
#include <vector>

namespace cairn::train {

using Values = std::vector<c10::IValue>;
using Tensors = std::vector<at::Tensor>;

// Replaces the arguments on the stack by the results.
using Kernel = std::function<void(Values& stack)>;

Tensors TensorsOf(const c10::IValue& list);

// Calls an operator through the dispatcher. The last arguments may be left at their defaults.
Values CallOperator(const std::string& name, const char* overload, Values stack);

}  // namespace cairn::train

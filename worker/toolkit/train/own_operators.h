// The operators that the interpreter carries out itself, in place of LibTorch's dispatcher.
#pragma once

#include <functional>

#include "worker/toolkit/train/interpreter.h"

namespace cairn::train {

// Replaces the arguments on the stack by the results.
using Kernel = std::function<void(Values& stack)>;
using Function = std::function<Values(const Values& inputs)>;

using Tensors = std::vector<at::Tensor>;

Tensors TensorsOf(const c10::IValue& list);
// Through the dispatcher. The last arguments may be left at their defaults.
Values CallOperator(const std::string& name, const char* overload, Values stack);

// Null if `op` is the dispatcher's. `functions` run the node's subgraphs.
Kernel FindOwnOperator(const std::string& op, std::vector<Function> functions, at::Device device);

}  // namespace cairn::train

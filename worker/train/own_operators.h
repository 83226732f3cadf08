// The operators that the interpreter carries out itself, in place of LibTorch's dispatcher.
#pragma once

#include <functional>

#include "worker/train/interpreter.h"

namespace cairn::train {

// Replaces the arguments on the stack by the results.
using Kernel = std::function<void(Values& stack)>;
using Function = std::function<Values(const Values& inputs)>;

// Null if `op` is the dispatcher's. `functions` run the node's subgraphs.
Kernel FindOwnOperator(const std::string& op, std::vector<Function> functions, at::Device device);

}  // namespace cairn::train

// The operators that the interpreter carries out itself, in place of LibTorch's dispatcher.
#pragma once

#include <functional>

#include "worker/toolkit/train/interpreter/kernel.h"

namespace cairn::train {

using Function = std::function<Values(const Values& inputs)>;

// Null if `op` is the dispatcher's. `functions` run the node's subgraphs.
Kernel FindOwnOperator(const std::string& op, std::vector<Function> functions, at::Device device);

}  // namespace cairn::train

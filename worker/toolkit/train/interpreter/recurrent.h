// The recurrent layers, on cairn's kernel where that suits and is the faster, or else on PyTorch's.
#pragma once

#include "worker/toolkit/train/interpreter/kernel.h"

namespace cairn::train {

// Null unless `op` is one of them.
Kernel FindRecurrentOperator(const std::string& op);

}  // namespace cairn::train

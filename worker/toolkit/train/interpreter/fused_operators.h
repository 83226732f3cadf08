// The larger steps of the built-in layers, which their graphs name as "fused::NAME", and faster
// forms of two of PyTorch's operators. In float32 on the CPU they run on the kernels of
// cpu_layers.h, and on a GPU on those of gpu_layers.h. Where neither fits, they make as few calls
// to LibTorch as they can, and none that waits for the device.
#pragma once

#include "worker/toolkit/train/interpreter/kernel.h"

namespace cairn::train {

// Null unless `op` is one of them.
Kernel FindFusedOperator(const std::string& op);

at::Tensor Dropout(const at::Tensor& x, double rate);

}  // namespace cairn::train

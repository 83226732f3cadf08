// The little that the operators need of PyTorch's tensors, through its stable C interface, so that
// one binary serves every version from 2.11 on.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include "ops/bindings/call.h"
#include "ops/torch/devices.h"

namespace cairn::ops {

using Tensor = torch::stable::Tensor;

Shape SizesOf(const Tensor& tensor);
Device DeviceOf(const Tensor& tensor);
// Types are that interface's numbers, such as aoti_torch_dtype_float32().
int32_t TypeOf(const Tensor& tensor);
bool IsReal(int32_t type);  // float32, bfloat16 or float16
bool IsInteger(int32_t type);
const char* TypeName(int32_t type);

Tensor Empty(const Shape& shape, int32_t type, Device device);

// Row-major, and the tensor itself if it is that already. Only a copy to the host waits.
Tensor Dense(const Tensor& tensor, int32_t type, Device device);

}  // namespace cairn::ops

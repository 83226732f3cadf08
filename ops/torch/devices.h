#pragma once

#include <c10/core/DeviceType.h>

#include <memory>

#include "ops/kernels/backend.h"

namespace cairn::ops {

using BackendFactory = std::unique_ptr<Backend> (*)(LendMemory lend);

// Chooses the kernels for tensors on one type of device. Null restores the default, which is the
// CPU's kernels for the CPU and none for the rest. Do not call it while operators run.
void SetBackend(c10::DeviceType device, BackendFactory factory);
bool HasBackend(c10::DeviceType device);

}  // namespace cairn::ops

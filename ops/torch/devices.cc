#include "ops/torch/devices.h"

#include <array>

namespace cairn::ops {
namespace {

std::array<DeviceKernels, 3> kernels_by_kind;

}  // namespace

std::string Device::Text() const {
  if (kind == DeviceKind::kCpu) return "cpu";
  return (kind == DeviceKind::kCuda ? "cuda:" : "privateuseone:") + std::to_string(index);
}

void SetKernels(DeviceKind kind, DeviceKernels kernels) {
  kernels_by_kind.at(static_cast<size_t>(kind)) = kernels;
}

const DeviceKernels& KernelsFor(DeviceKind kind) {
  return kernels_by_kind.at(static_cast<size_t>(kind));
}

}  // namespace cairn::ops

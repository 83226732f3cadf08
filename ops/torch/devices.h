// Which kernels serve which kind of device. It names nothing of PyTorch's, so that code on either
// of its interfaces can include it.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "ops/kernels/backend.h"

namespace cairn::ops {

// PyTorch keeps PrivateUse1 for devices that it does not know, such as the tests' stand-in.
enum class DeviceKind { kCpu, kCuda, kPrivateUse };

struct Device {
  DeviceKind kind = DeviceKind::kCpu;
  int32_t index = 0;

  bool operator==(const Device&) const = default;
  std::string Text() const;
};

// The functions are called with the device made current.
struct DeviceKernels {
  std::unique_ptr<Backend> (*new_backend)(int32_t index, LendMemory lend) = nullptr;
  // The kind of card and its driver: all that a kernel's correctness depends on besides the build.
  std::string (*describe_card)(int32_t index) = nullptr;
  // Whether the current stream is being captured as a graph, so that nothing may wait for it.
  bool (*is_capturing)(int32_t index) = nullptr;
};

// Empty kernels restore the default, which is the CPU's own for the CPU and none for the rest. Do
// not call it while operators run.
void SetKernels(DeviceKind kind, DeviceKernels kernels);
const DeviceKernels& KernelsFor(DeviceKind kind);

class OutOfDeviceMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cairn::ops

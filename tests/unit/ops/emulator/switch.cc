// Lets the Python tests send CPU tensors through the emulated CUDA kernels.
#include <cstring>
#include <memory>
#include <utility>

#include "ops/cuda/backend.h"
#include "ops/torch/devices.h"
#include "tests/unit/ops/emulator/settings.h"

namespace {

// Scratch memory starts as NaN, so that reading it before writing shows.
std::unique_ptr<cairn::ops::Backend> NewEmulatedBackend(int32_t, cairn::ops::LendMemory lend) {
  return cairn::ops::NewCudaBackend(nullptr, nullptr,
                                    [lend = std::move(lend)](int64_t bytes, const void* contents) {
                                      void* memory = lend(bytes, contents);
                                      if (!contents && bytes > 0) std::memset(memory, 0xFF, bytes);
                                      return memory;
                                    });
}

}  // namespace

extern "C" {

void cairn_emulate_cuda(int order, int shared_bytes) {
  cairn::emulator::CurrentSettings() = {.order = order, .shared_bytes = shared_bytes};
  cairn::ops::SetKernels(cairn::ops::DeviceKind::kCpu, {NewEmulatedBackend});
}

void cairn_stop_emulating() { cairn::ops::SetKernels(cairn::ops::DeviceKind::kCpu, {}); }
}

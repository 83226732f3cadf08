// LibTorch's settings for the whole process, and the device that it works on.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include "worker/toolkit/train/device/accelerator.h"

namespace cairn::train {

// Sets up threads and memory for the job, and gives the device that it asked for: a GPU that is
// absent is an error. `gpus` are the node's. Call it before anything else that uses LibTorch.
absl::StatusOr<c10::Device> StartRuntime(int cpus, int gpus, const Rendezvous& rendezvous = {});

// CUDA's, or the library that $CAIRN_ACCELERATOR names.
absl::StatusOr<Accelerator*> LoadAccelerator();

struct Gpu {
  Accelerator& accelerator;
  Card card;
  c10::Device device;
  c10::Stream work;     // The main thread's current stream.
  c10::Stream uploads;  // Batches arrive on this one, beside the work.
};

// Makes a card the main thread's. StartRuntime does so for a job.
absl::StatusOr<c10::Device> UseCard(int index);
// Only after that.
const Gpu& CurrentGpu();

// Whether float32 products and convolutions may round their factors to 10 bits on tensor cores.
void AllowTf32(bool allowed);

// While one exists, operators on the device may compute in bfloat16. They can be nested.
class Autocast {
 public:
  Autocast(c10::DeviceType device, bool enabled);
  Autocast(const Autocast&) = delete;
  ~Autocast();

 private:
  const c10::DeviceType device_;
  const bool was_enabled_;
};

// Decides the dropout masks that follow.
void SeedDevice(c10::Device device, uint64_t seed);

// Host memory that `device` can read and write while the host goes on.
at::Tensor EmptyOnHost(at::IntArrayRef shape, at::ScalarType type, c10::Device device);
// Copies a small tensor from the host without waiting.
at::Tensor Upload(const at::Tensor& tensor, c10::Device device);

}  // namespace cairn::train

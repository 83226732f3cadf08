// LibTorch's settings for the whole process.
#pragma once

#include <c10/core/Device.h>

#include "absl/status/statusor.h"
#include "worker/train/rendezvous.h"

namespace cairn::train {

// Sets up threads and memory for the job, and gives the device that it asked for: a GPU that is
// absent is an error. `gpus` are the node's. Call it before anything else that uses LibTorch.
absl::StatusOr<c10::Device> StartRuntime(int cpus, int gpus, const Rendezvous& rendezvous = {});

// Decides the dropout masks that follow.
void SeedDevice(c10::Device device, uint64_t seed);

}  // namespace cairn::train

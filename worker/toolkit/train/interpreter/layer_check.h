// Compares the GPU kernels of the built-in layers with the CPU's, on the card itself.
#pragma once

#include <c10/core/Device.h>

#include <string>
#include <vector>

namespace cairn::train {

// The "fused::" operators that have GPU kernels of cairn's own.
std::vector<std::string> LayersWithGpuKernels();

// Runs one of those and its gradient on a small ragged case, in float32 and in bfloat16, and throws
// c10::Error on a difference. It draws no random number.
void CheckLayerOnCard(const std::string& op, c10::Device device);

// The same once in a process. It does nothing on a CPU, or for any other operator.
void CheckLayerOnCardOnce(const std::string& op, c10::Device device);

}  // namespace cairn::train

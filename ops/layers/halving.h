// One step of convolutional subsampling on the CPU: a 3 by 3 convolution with a stride of 2 over
// time and features, then a ReLU. Channels come last. Padded frames count as zeros.
#pragma once

#include <cstdint>

#include "ops/kernels/matrix_view.h"

namespace cairn::ops {

struct HalvingProblem {
  int64_t batch = 0;
  int64_t frames = 0;
  int64_t width = 0;
  int64_t channels = 0;
  const float* x = nullptr;          // (batch, frames, width, channels)
  const int64_t* lengths = nullptr;  // (batch)
  ConstMatrix weights;               // (3 * 3 * channels, outputs)
};

constexpr int64_t Halved(int64_t size) { return (size + 1) / 2; }

// Writes result (batch, Halved(frames), Halved(width), outputs), which is zero on the padding.
void HalvingForward(const HalvingProblem& problem, const float* bias, float* result);

// The sequences are summed in `groups`, each of which writes its own (3 * 3 * channels + 1,
// outputs) of grad_weights. The last row is the bias's. grad_x may be null.
void HalvingBackward(const HalvingProblem& problem, const float* result, const float* grad_result,
                     float* grad_x, int64_t groups, float* grad_weights);

}  // namespace cairn::ops

// The softmax of one row, on the CPU. Warp in ops/cuda/gpu.cuh has the same two functions.
#pragma once

#include <cstdint>

namespace cairn::ops {

// A class's probability is exp(logit - shift) / sum.
struct Softmax {
  float shift = 0;
  float sum = 1;
};

// A product of two numbers above e^-40 is still a normal float. Denormal ones would slow the matrix
// products that follow many times over.
inline constexpr float kLeastExponent = -40;

// A NaN or +inf in the row makes the sum NaN.
Softmax SoftmaxOf(const float* row, int64_t size);

// Writes factor * softmax(row), with 0 for each logit whose exponent is below kLeastExponent.
void WriteSoftmax(const float* row, int64_t size, Softmax softmax, float factor, float* to);

}  // namespace cairn::ops

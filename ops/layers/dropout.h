// Dropout on the CPU, in one pass with the activation before it and the residual sum after it. The
// mask is a hash of the seed and the position, so the backward pass makes it again.
#pragma once

#include <cstdint>

namespace cairn::ops {

struct DropoutProblem {
  int64_t count = 0;
  const float* x = nullptr;
  bool applies_silu = false;
  double rate = 0;  // Below 1.
  uint64_t seed = 0;
  float scale = 1;
};

// result = residual + scale * dropout(silu(x) or x). The residual may be null.
void DropoutForward(const DropoutProblem& problem, const float* residual, float* result);

// Reads x only if the problem applies the activation.
void DropoutBackward(const DropoutProblem& problem, const float* grad_result, float* grad_x);

}  // namespace cairn::ops

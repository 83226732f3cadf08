// Dropout, in one pass with the activation before it and the residual sum after it.
#pragma once

#include "ops/cuda/layers/values.cuh"

namespace cairn::ops::layers {

static __global__ void DropoutForward(Dropout p, Reals residual, Reals result) {
  const DropoutFactors dropout(p.mask, p.scale);
  ForAll(p.count / kVector, [&](int64_t vector) {
    const int64_t first = vector * kVector;
    const Vector x = Load(p.x, first);
    Vector sum = residual.data ? Load(residual, first) : Vector{};
    const Vector factors = dropout.From(first);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum[i] += factors[i] * (p.applies_silu ? Silu(x[i]) : x[i]);
    Store(sum, result, first);
  });
}

static __global__ void DropoutBackward(Dropout p, Reals grad_result, Reals grad_x) {
  const DropoutFactors dropout(p.mask, p.scale);
  ForAll(p.count / kVector, [&](int64_t vector) {
    const int64_t first = vector * kVector;
    Vector gradient = Load(grad_result, first);
    const Vector x = p.applies_silu ? Load(p.x, first) : Vector{};
    const Vector factors = dropout.From(first);
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      gradient[i] *= p.applies_silu ? factors[i] * SiluSlope(x[i]) : factors[i];
    Store(gradient, grad_x, first);
  });
}

}  // namespace cairn::ops::layers

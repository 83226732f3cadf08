// Probabilities as mantissa * 2^exponent. ops/kernels/cpu/simd_math-inl.h gives the reasons.
#pragma once

#include <cuda_runtime.h>

#include <cmath>

namespace cairn::ops::cuda {

inline constexpr float kZeroExponent = -1e30F;
inline constexpr double kLn2 = 0.693147180559945309;

// The whole number nearest to x / ln 2.
__host__ __device__ inline float Octaves(float x) { return rintf(x * 1.44269504F); }

// 2^n for whole n up to 127, and 0 below -126.
__device__ inline float PowerOfTwo(float n) {
  return __uint_as_float(__float_as_uint(fmaxf(n, -127) + (0x1p23F + 127)) << 23);
}

struct alignas(8) Wide {
  float mantissa;
  float exponent;

  __host__ __device__ static Wide Zero() { return {1, kZeroExponent}; }
  __host__ __device__ static Wide One() { return {1, 0}; }
  // Callers look for NaN and +inf themselves.
  __host__ __device__ static Wide Exp(float x) {
    x = fmaxf(x, kZeroExponent);
    const float n = Octaves(x);
    const float remainder = fmaf(n, 2.12194440e-4F, fmaf(n, -0.693359375F, x));
    return {expf(fminf(fmaxf(remainder, -1), 1)), n};
  }

  __device__ bool IsZero() const { return exponent < kZeroExponent / 2; }
  __device__ Wide Inverse() const { return {1 / mantissa, -exponent}; }
  __device__ double Log() const { return exponent * kLn2 + logf(mantissa); }
  // Brings the mantissa back to [1, 2).
  __device__ Wide Normalized() const {
    const unsigned bits = __float_as_uint(mantissa);
    return {__uint_as_float((bits & 0x7FFFFF) | 0x3F800000),
            exponent + (static_cast<int>(bits >> 23) - 127)};
  }

  __device__ Wide operator*(Wide other) const {
    return {mantissa * other.mantissa, exponent + other.exponent};
  }
  __device__ Wide operator+(Wide other) const {
    const float top = fmaxf(exponent, other.exponent);
    return {
        mantissa * PowerOfTwo(exponent - top) + other.mantissa * PowerOfTwo(other.exponent - top),
        top};
  }
};

}  // namespace cairn::ops::cuda

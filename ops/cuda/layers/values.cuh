// Reading and writing Reals, and the arithmetic that the layers' kernels share.
#pragma once

#include <cuda_bf16.h>

#include "ops/cuda/launcher.cuh"
#include "ops/cuda/layers/kernels.h"

namespace cairn::ops::layers {

using cuda::ForAll;
using cuda::ForAllRows;
using cuda::kWarp;
using cuda::SharedMemory;
using cuda::Warp;

// These stay in registers as long as every loop over them is unrolled.
struct alignas(16) Vector {
  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
  float values[kVector];
};

struct alignas(16) BfloatPairs {
  unsigned bits[kVector / 2];
};

__device__ inline unsigned RoundPair(float low, float high) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | static_cast<unsigned>(pair.y) << 16;
}

__device__ inline Vector Load(const float* from) { return *reinterpret_cast<const Vector*>(from); }

__device__ inline Vector Load(Reals from, int64_t first) {
  if (!from.is_bfloat16) return Load(static_cast<const float*>(from.data) + first);
  const BfloatPairs pairs =
      *reinterpret_cast<const BfloatPairs*>(static_cast<const uint16_t*>(from.data) + first);
  Vector vector;
#pragma unroll
  for (int i = 0; i < kVector; ++i)
    vector[i] = __uint_as_float(i % 2 ? pairs.bits[i / 2] & 0xFFFF0000 : pairs.bits[i / 2] << 16);
  return vector;
}

__device__ inline void Store(const Vector& vector, float* to) {
  *reinterpret_cast<Vector*>(to) = vector;
}

__device__ inline void Store(const Vector& vector, Reals to, int64_t first) {
  if (!to.is_bfloat16) return Store(vector, static_cast<float*>(to.data) + first);
  BfloatPairs pairs;
#pragma unroll
  for (int i = 0; i < kVector / 2; ++i) pairs.bits[i] = RoundPair(vector[2 * i], vector[2 * i + 1]);
  *reinterpret_cast<BfloatPairs*>(static_cast<uint16_t*>(to.data) + first) = pairs;
}

// Kernels that take single values are compiled for each type, with uint16_t for bfloat16.
__device__ inline float Get(const float* from) { return *from; }
__device__ inline float Get(const uint16_t* from) {
  return __uint_as_float(static_cast<unsigned>(*from) << 16);
}
__device__ inline void Put(float value, float* to) { *to = value; }
__device__ inline void Put(float value, uint16_t* to) { *to = RoundPair(value, 0); }

__device__ inline float Sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }
__device__ inline float Silu(float x) { return x * Sigmoid(x); }
__device__ inline float SiluSlope(float x) {
  const float sigmoid = Sigmoid(x);
  return sigmoid * (1 + x * (1 - sigmoid));
}

// What dropout multiplies each place by. Four places share one output of SplitMix64.
class DropoutFactors {
 public:
  __device__ DropoutFactors(Mask mask, float scale)
      : seed_(mask.seed ? *mask.seed : 0),
        threshold_(mask.seed ? rintf(mask.rate * 65536) : 0),
        factor_(scale / (1 - mask.rate)) {}

  __device__ float At(int64_t place) const { return Of(Hash(place >> 2), place & 3); }

  __device__ Vector From(int64_t first) const {
    const uint64_t hashes[2] = {Hash(first >> 2), Hash((first >> 2) + 1)};
    Vector factors;
#pragma unroll
    for (int i = 0; i < kVector; ++i) factors[i] = Of(hashes[i / 4], i % 4);
    return factors;
  }

 private:
  __device__ uint64_t Hash(uint64_t group) const {
    uint64_t bits = seed_ + group * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }
  __device__ float Of(uint64_t hash, int quarter) const {
    return (static_cast<unsigned>(hash >> 16 * quarter) & 0xFFFF) < threshold_ ? 0 : factor_;
  }

  uint64_t seed_;
  unsigned threshold_;
  float factor_;
};

}  // namespace cairn::ops::layers

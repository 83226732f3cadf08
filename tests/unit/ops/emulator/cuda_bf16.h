// Stands in for CUDA's header.
#pragma once

#include <cmath>

#include "cuda_runtime.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
struct __nv_bfloat162_raw {
  uint16_t x, y;
};

inline __nv_bfloat162_raw __floats2bfloat162_rn(float low, float high) {
  const auto to_nearest_even = [](float value) -> uint16_t {
    const unsigned bits = __float_as_uint(value);
    return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return {to_nearest_even(low), to_nearest_even(high)};
}
// NOLINTEND(bugprone-reserved-identifier)

// The two passes over a row that its softmax needs. Included once per Highway target.
#if defined(CAIRN_OPS_KERNELS_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CAIRN_OPS_KERNELS_SOFTMAX_INL_H_
#undef CAIRN_OPS_KERNELS_SOFTMAX_INL_H_
#else
#define CAIRN_OPS_KERNELS_SOFTMAX_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>
#include <limits>

#include "ops/kernels/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

inline float RowMaximum(const float* row, int64_t size) {
  Vector top = Splat(-kInfinity);
  for (int64_t v = 0; v < size; v += kLanes)
    top = hn::Max(top, Load(row + v, size - v, -kInfinity));
  return hn::ReduceMax(Floats(), top);
}

// Meanwhile fetches `upcoming`, a row too far away for the hardware to guess.
inline float SumOfExp(const float* row, int64_t size, float shift, const float* upcoming) {
  Vector sum = Splat(0);
  for (int64_t v = 0; v < size; v += kLanes) {
    hwy::Prefetch(upcoming + v);
    sum = sum + Exp(Load(row + v, size - v, -kInfinity) - Splat(shift));
  }
  return hn::ReduceSum(Floats(), sum);
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

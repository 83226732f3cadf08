#include "ops/kernels/softmax.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/softmax.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "ops/kernels/cpu/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {

Softmax SoftmaxOfRow(const float* row, int64_t size) {
  const float shift = RowMaximum(row, size);
  return {shift, SumOfExp(row, size, shift, /*upcoming=*/row + size)};
}

void WriteRow(const float* row, int64_t size, float shift, float scale, float* to) {
  const Vector least = Splat(kLeastExponent);
  for (int64_t v = 0; v < size; v += kLanes) {
    const Vector exponent = Load(row + v, size - v) - Splat(shift);
    const Vector power = hn::IfThenZeroElse(exponent < least, Exp(hn::Max(exponent, least)));
    Store(power * Splat(scale), to + v, size - v);
  }
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::ops {

HWY_EXPORT(SoftmaxOfRow);
HWY_EXPORT(WriteRow);

Softmax SoftmaxOf(const float* row, int64_t size) {
  return HWY_DYNAMIC_DISPATCH(SoftmaxOfRow)(row, size);
}

void WriteSoftmax(const float* row, int64_t size, Softmax softmax, float factor, float* to) {
  HWY_DYNAMIC_DISPATCH(WriteRow)(row, size, softmax.shift, factor / softmax.sum, to);
}

}  // namespace cairn::ops
#endif

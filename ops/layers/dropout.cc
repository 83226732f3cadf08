#include "ops/layers/dropout.h"

#include <algorithm>

#include "ops/kernels/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/layers/dropout.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "ops/kernels/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToUnsigned<Floats>;

// Calls visit(i, count, factor) for each vector of elements. The factor is 0 where one is dropped.
template <typename Visit>
void ForFactors(const DropoutProblem& problem, const Visit& visit) {
  constexpr int64_t kRun = 4096;
  ParallelRanges(CeilDiv(problem.count, kRun), 2 * kRun, [&](int64_t first, int64_t last) HWY_ATTR {
    const Words d;
    const auto word = [&](uint64_t value)
                          HWY_ATTR { return hn::Set(d, static_cast<uint32_t>(value)); };
    const auto least_kept = word(static_cast<uint64_t>(problem.rate * 0x1p32));
    const auto low_seed = word(problem.seed), high_seed = word(problem.seed >> 32);
    const Vector kept = Splat(problem.scale / (1 - problem.rate));
    const int64_t end = std::min(last * kRun, problem.count);
    for (int64_t i = first * kRun; i < end; i += kLanes) {
      // Multiplying by odd numbers and folding the high bits down spreads each bit over all others.
      auto bits = (hn::Iota(d, 0) + word(i) + low_seed) * word(0x9e3779b1);
      bits = ((bits ^ hn::ShiftRight<16>(bits)) + high_seed) * word(0x85ebca6b);
      bits = (bits ^ hn::ShiftRight<13>(bits)) * word(0xc2b2ae35);
      visit(i, end - i, hn::IfThenZeroElse(hn::RebindMask(Floats(), bits < least_kept), kept));
    }
  });
}

}  // namespace

void Drop(const DropoutProblem& problem, const float* residual, float* result) {
  ForFactors(problem, [&](int64_t i, int64_t count, Vector factor) HWY_ATTR {
    Vector x = Load(problem.x + i, count);
    if (problem.applies_silu) x = x * Sigmoid(x);
    Store(hn::MulAdd(x, factor, residual ? Load(residual + i, count) : Splat(0)), result + i,
          count);
  });
}

void DropGradient(const DropoutProblem& problem, const float* grad_result, float* grad_x) {
  ForFactors(problem, [&](int64_t i, int64_t count, Vector factor) HWY_ATTR {
    if (problem.applies_silu) {
      const Vector x = Load(problem.x + i, count), gate = Sigmoid(x);
      factor = factor * gate * hn::MulAdd(x, Splat(1) - gate, Splat(1));
    }
    Store(Load(grad_result + i, count) * factor, grad_x + i, count);
  });
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::ops {

HWY_EXPORT(Drop);
HWY_EXPORT(DropGradient);

void DropoutForward(const DropoutProblem& problem, const float* residual, float* result) {
  HWY_DYNAMIC_DISPATCH(Drop)(problem, residual, result);
}

void DropoutBackward(const DropoutProblem& problem, const float* grad_result, float* grad_x) {
  HWY_DYNAMIC_DISPATCH(DropGradient)(problem, grad_result, grad_x);
}

}  // namespace cairn::ops
#endif

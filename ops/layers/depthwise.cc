#include "ops/layers/depthwise.h"

#include <algorithm>

#include "ops/kernels/cpu/buffer.h"
#include "ops/kernels/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/layers/depthwise.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "ops/kernels/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {
namespace {

// Sums that run side by side, so that none waits for the one before.
constexpr int kSums = 4;

// One vector of channels over the frames of a sequence, with zeros before and after.
class Strip {
 public:
  Strip(int64_t count, int64_t margin)
      : memory_((count + 2 * margin + kSums) * kLanes), margin_(margin) {
    std::fill_n(memory_.data(), (count + 2 * margin + kSums) * kLanes, 0.0F);
  }
  float* At(int64_t t) const { return memory_.data() + (t + margin_) * kLanes; }

 private:
  Buffer<float> memory_;
  int64_t margin_;
};

// Calls put(i, sum) with the sum of signal[i + k] * filter[k] over k < taps, for each i < count.
template <typename Put>
void Correlate(const float* signal, const float* filter, int64_t taps, int64_t count,
               const Put& put) {
  for (int64_t i = 0; i < count; i += kSums) {
    Vector sums[kSums] = {Splat(0), Splat(0), Splat(0), Splat(0)};
    for (int64_t k = 0; k < taps; ++k) {
      const Vector weight = Load(filter + k * kLanes);
#pragma GCC unroll 4
      for (int j = 0; j < kSums; ++j)
        sums[j] = hn::MulAdd(Load(signal + (i + j + k) * kLanes), weight, sums[j]);
    }
    for (int j = 0; j < kSums && i + j < count; ++j) put(i + j, sums[j]);
  }
}

// For one vector of channels from `c` on, of sequence b.
void Gate(const DepthwiseProblem& p, int64_t b, int64_t c, const Strip& gated) {
  for (int64_t t = 0; t < p.lengths[b]; ++t) {
    const float* x = p.x + (b * p.frames + t) * 2 * p.channels + c;
    Store(Load(x, p.channels - c) * Sigmoid(Load(x + p.channels, p.channels - c)), gated.At(t));
  }
}

int64_t TapsBefore(const DepthwiseProblem& p) { return p.is_causal ? p.taps - 1 : p.taps / 2; }

int64_t CyclesOf(const DepthwiseProblem& p) { return p.batch * p.frames * p.channels * p.taps / 8; }

}  // namespace

void Convolve(const DepthwiseProblem& p, const float* bias, float* result) {
  ParallelFor(p.batch, CyclesOf(p), [&](int64_t b) HWY_ATTR {
    const int64_t length = p.lengths[b], before = TapsBefore(p);
    float* out = result + b * p.frames * p.channels;
    const Strip gated(length, before), filter(p.taps, 0);
    for (int64_t c = 0; c < p.channels; c += kLanes) {
      const int64_t count = p.channels - c;
      Gate(p, b, c, gated);
      for (int64_t k = 0; k < p.taps; ++k)
        Store(Load(p.weights + k * p.channels + c, count), filter.At(k));
      Correlate(gated.At(-before), filter.At(0), p.taps, length,
                [&](int64_t t, Vector sum) HWY_ATTR {
                  Store(sum + Load(bias + c, count), out + t * p.channels + c, count);
                });
    }
    std::fill(out + length * p.channels, out + p.frames * p.channels, 0.0F);
  });
}

void ConvolveGradient(const DepthwiseProblem& p, const float* grad_result, float* grad_x,
                      float* grad_weights) {
  ParallelFor(p.batch, 2 * CyclesOf(p), [&](int64_t b) HWY_ATTR {
    const int64_t length = p.lengths[b], before = TapsBefore(p), width = 2 * p.channels;
    float* own_weights = grad_weights + b * (p.taps + 1) * p.channels;
    const Strip gated(length, before), given(length, before), reversed(p.taps, 0);
    for (int64_t c = 0; c < p.channels; c += kLanes) {
      const int64_t count = p.channels - c;
      Gate(p, b, c, gated);
      Vector total = Splat(0);
      for (int64_t t = 0; t < length; ++t) {
        const Vector gradient = Load(grad_result + (b * p.frames + t) * p.channels + c, count);
        Store(gradient, given.At(t));
        total = total + gradient;
      }
      Store(total, own_weights + p.taps * p.channels + c, count);
      Correlate(gated.At(-before), given.At(0), length, p.taps,
                [&](int64_t k, Vector sum)
                    HWY_ATTR { Store(sum, own_weights + k * p.channels + c, count); });
      for (int64_t k = 0; k < p.taps; ++k)
        Store(Load(p.weights + k * p.channels + c, count), reversed.At(p.taps - 1 - k));
      Correlate(given.At(before + 1 - p.taps), reversed.At(0), p.taps, length,
                [&](int64_t t, Vector sum) HWY_ATTR {
                  const int64_t place = (b * p.frames + t) * width + c;
                  const Vector gate = Sigmoid(Load(p.x + place + p.channels, count));
                  Store(sum * gate, grad_x + place, count);
                  Store(sum * Load(gated.At(t)) * (Splat(1) - gate), grad_x + place + p.channels,
                        count);
                });
    }
    std::fill(grad_x + (b * p.frames + length) * width, grad_x + (b + 1) * p.frames * width, 0.0F);
  });
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::ops {

HWY_EXPORT(Convolve);
HWY_EXPORT(ConvolveGradient);

void DepthwiseForward(const DepthwiseProblem& problem, const float* bias, float* result) {
  HWY_DYNAMIC_DISPATCH(Convolve)(problem, bias, result);
}

void DepthwiseBackward(const DepthwiseProblem& problem, const float* grad_result, float* grad_x,
                       float* grad_weights) {
  HWY_DYNAMIC_DISPATCH(ConvolveGradient)(problem, grad_result, grad_x, grad_weights);
}

}  // namespace cairn::ops
#endif

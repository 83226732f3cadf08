// Vector arithmetic that the kernels share. Included once per Highway target.
#if defined(CAIRN_OPS_KERNELS_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CAIRN_OPS_KERNELS_SIMD_MATH_INL_H_
#undef CAIRN_OPS_KERNELS_SIMD_MATH_INL_H_
#else
#define CAIRN_OPS_KERNELS_SIMD_MATH_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE Vector Splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector Load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void Store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }

// Touch at most `count` elements; lanes beyond them read as `filler`.
HWY_INLINE Vector Load(const float* from, int64_t count, float filler = 0) {
  return count >= kLanes ? Load(from) : hn::LoadNOr(Splat(filler), Floats(), from, count);
}
HWY_INLINE void Store(Vector value, float* to, int64_t count) {
  count >= kLanes ? Store(value, to) : hn::StoreN(value, Floats(), to, count);
}

// Unlike Min and Max, keeps NaN on every target.
HWY_INLINE Vector Clamp(Vector x, float low, float high) {
  x = hn::IfThenElse(x < Splat(low), Splat(low), x);
  return hn::IfThenElse(x > Splat(high), Splat(high), x);
}

// 2^n for whole n up to 127, and 0 below -126. The addition leaves n + 127 in the lowest bits.
HWY_INLINE Vector PowerOfTwo(Vector n) {
  const Vector biased = hn::Max(n, Splat(-127)) + Splat(0x1p23F + 127);
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Ints(), biased)));
}

// The whole n nearest to x / ln 2, and x - n ln 2, with ln 2 in two parts to keep it exact.
HWY_INLINE Vector Octaves(Vector x) { return hn::Round(x * Splat(std::numbers::log2e_v<float>)); }
HWY_INLINE Vector Remainder(Vector x, Vector n) {
  return hn::MulAdd(n, Splat(2.12194440e-4F), hn::MulAdd(n, Splat(-0.693359375F), x));
}

// e^r - 1 for |r| <= ln 2 / 2. The series' first dropped term is below 6e-9.
HWY_INLINE Vector SmallExpMinusOne(Vector r) {
  Vector sum = hn::MulAdd(r, Splat(1.0F / 5040), Splat(1.0F / 720));
  sum = hn::MulAdd(r, sum, Splat(1.0F / 120));
  sum = hn::MulAdd(r, sum, Splat(1.0F / 24));
  sum = hn::MulAdd(r, sum, Splat(1.0F / 6));
  sum = hn::MulAdd(r, sum, Splat(0.5F));
  return hn::MulAdd(r * r, sum, r);
}

// Saturates at e^88 and gives 0 below e^-88.
HWY_INLINE Vector Exp(Vector x) {
  x = Clamp(x, -88.0F, 88.0F);
  const Vector n = Octaves(x);
  const Vector scale = PowerOfTwo(n);
  return hn::MulAdd(SmallExpMinusOne(Remainder(x, n)), scale, scale);
}

HWY_INLINE Vector Sigmoid(Vector x) { return Splat(1) / (Splat(1) + Exp(hn::Neg(x))); }

// From e^2x - 1, which keeps the relative error small near 0.
HWY_INLINE Vector Tanh(Vector x) {
  x = Clamp(x + x, -20.0F, 20.0F);
  const Vector n = Octaves(x);
  const Vector scale = PowerOfTwo(n);
  const Vector rise = hn::MulAdd(SmallExpMinusOne(Remainder(x, n)), scale, scale - Splat(1));
  return rise / (rise + Splat(2));
}

// A probability as mantissa * 2^exponent, the exponent being a whole float. Sums over paths need
// more range than even a double has, and float logarithms lose three digits over 2000 frames. This
// form keeps float's relative precision at any size, and adds without exp or log.
struct Wide {
  Vector mantissa;
  Vector exponent;
};

// Zero has no form of its own: it is any number with an exponent about this low, or lower.
inline constexpr float kZeroExponent = -1e30F;

HWY_INLINE bool IsZeroExponent(float exponent) { return exponent < kZeroExponent / 2; }
HWY_INLINE Wide WideZero() { return {Splat(1), Splat(kZeroExponent)}; }

// e^x. Callers look for NaN and +inf themselves.
HWY_INLINE Wide WideExp(Vector x) {
  x = hn::Max(x, Splat(kZeroExponent));
  const Vector n = Octaves(x);
  // Beyond 2^24 the remainder is rounding noise.
  const Vector remainder = hn::Min(hn::Max(Remainder(x, n), Splat(-1)), Splat(1));
  return {SmallExpMinusOne(remainder) + Splat(1), n};
}

HWY_INLINE Wide Times(Wide a, Wide b) { return {a.mantissa * b.mantissa, a.exponent + b.exponent}; }

HWY_INLINE Wide Plus(Wide a, Wide b) {
  const Vector top = hn::Max(a.exponent, b.exponent);
  return {hn::MulAdd(a.mantissa, PowerOfTwo(a.exponent - top),
                     b.mantissa * PowerOfTwo(b.exponent - top)),
          top};
}

// Brings the mantissa back to [1, 2).
HWY_INLINE Wide Normalized(Wide x) {
  const Ints d;
  const auto bits = hn::BitCast(d, x.mantissa);
  const auto shift = hn::ShiftRight<23>(bits) - hn::Set(d, 127);
  return {hn::BitCast(Floats(), bits - hn::ShiftLeft<23>(shift)),
          x.exponent + hn::ConvertTo(Floats(), shift)};
}

// Wide numbers in memory: all mantissas, then all exponents.
struct WideArray {
  float* mantissas;
  float* exponents;

  WideArray(float* memory, int64_t size) : mantissas(memory), exponents(memory + size) {}
  HWY_INLINE Wide At(int64_t i) const { return {Load(mantissas + i), Load(exponents + i)}; }
  HWY_INLINE void Put(int64_t i, Wide value) const {
    Store(value.mantissa, mantissas + i);
    Store(value.exponent, exponents + i);
  }
  void SetOne(int64_t i) const {
    mantissas[i] = 1;
    exponents[i] = 0;
  }
  // `size` is a multiple of kLanes.
  void Clear(int64_t size) const {
    for (int64_t i = 0; i < size; i += kLanes) Put(i, WideZero());
  }
};

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// The error function's relatives and inverses, which keep their relative precision in the tails.
#include <cmath>

#include "worker/export/converters/special/special.h"

namespace cairn::exporter {
namespace {

constexpr double kRootOfTwo = std::numbers::sqrt2;

Real ExactScaledErfc(Real x) {
  if (x < 10) return std::exp(x * x) * std::erfc(x);
  Real sum = 0, term = 1;
  for (int k = 1; k < 40; ++k) sum += std::exchange(term, -term * (k - 0.5L) / (x * x));
  return sum / (x * std::sqrt(kLongPi));
}

// exp(x^2) erfc(x), for x from 0 on. It falls as 1 / x, so its product with x + 0.5 is fitted. The
// fit is in t = 4 / (x + 4), which maps all those x to the interval from 0 to 1.
Tensor ScaledErfc(Tensor x) {
  const auto levelled = [](Real t) { return ExactScaledErfc(4 / t - 4) * (4 / t - 3.5L); };
  return Fitted(4 / (x + 4), 0, 1, levelled) / (x + 0.5);
}

Tensor Erf(Tensor x) {
  const auto over_x = [](Real square) { return std::erf(std::sqrt(square)) / std::sqrt(square); };
  return Where(Less(Abs(x), 1), x * Fitted(x * x, 0, 1, over_x), 1 - Erfc(x));
}

// Whether erf's argument looks like x / sqrt(2). The Gelu pattern must find a plain Erf there, so
// none of the usual care for NaN is added. GELU's product with x keeps a NaN anyway.
bool MayBeInGelu(Tensor argument) {
  const Node* node = argument->producer;
  if (!node || (node->op != "Div" && node->op != "Mul")) return false;
  const Real factor = Known(node->in(1)).value_or(Known(node->in(0)).value_or(0));
  return std::abs(factor - (node->op == "Div" ? kRootOfTwo : 1 / kRootOfTwo)) < 1e-2;
}

// erfinv(y) / y, where w = -log(1 - y^2), by bisection.
Real ExactInverseRatio(Real w) {
  const Real y = std::sqrt(-std::expm1(-w)), complement = std::exp(-w) / (1 + y);
  Real low = 0, high = 30;
  for (int i = 0; i < 80; ++i) {
    const Real z = (low + high) / 2;
    ((y < 0.5 ? std::erf(z) < y : std::erfc(z) > complement) ? low : high) = z;
  }
  return low / y;
}

// `rest` is 1 - y^2, which the caller knows better where y is rounded to 1.
Tensor InverseErf(Tensor y, Tensor rest) {
  constexpr Real kSplit = 6, kLargest = 750;  // No float64 has a larger w.
  const Tensor w = -Log(rest);
  const auto tail = [](Real u) { return ExactInverseRatio(std::exp(u)) / std::exp(u / 2); };
  const Tensor far = Fitted(Log(Min(w, kLargest)), std::log(kSplit), std::log(kLargest), tail);
  return y * Where(Less(w, kSplit), Fitted(w, 0, kSplit, ExactInverseRatio), far * Sqrt(w));
}

Tensor LogNormalDistribution(Tensor x) {
  const Tensor half = ScaledErfc(Abs(x) / kRootOfTwo) * 0.5, exponent = x * x * -0.5;
  return Where(Less(x, 0), Log(half) + exponent, Log1p(-half * Exp(exponent)));
}

}  // namespace

Tensor Erfc(Tensor x) {
  const Tensor tail = Exp(-x * x) * ScaledErfc(Abs(x));
  return Where(Less(x, 0), 2 - tail, tail);
}

void AddErrorFunctions(Dispatcher& t) {
  t.Add("erf special_erf", "self", [](Call& c) {
    const Tensor x = ToFloat(c.Self());
    if (x.dtype() == DType::kFloat64) return Erf(x);
    // ONNX Runtime's Erf gives 1 for NaN.
    return MayBeInGelu(x) ? Op("Erf", {x}) : Where(IsNan(x), x, Op("Erf", {x}));
  });
  AddSpecial(t, "erfc special_erfc", Erfc);
  AddSpecial(t, "special_erfcx", [](Tensor x) {
    const Tensor tail = ScaledErfc(Abs(x));
    return Where(Less(x, 0), Exp(x * x) * 2 - tail, tail);
  });
  AddSpecial(t, "erfinv special_erfinv", [](Tensor y) { return InverseErf(y, (1 - y) * (1 + y)); });
  AddSpecial(t, "special_ndtri",
             [](Tensor p) { return InverseErf(p * 2 - 1, p * (1 - p) * 4) * kRootOfTwo; });
  AddSpecial(t, "special_ndtr", [](Tensor x) { return Erfc(x / -kRootOfTwo) * 0.5; });
  AddSpecial(t, "special_log_ndtr", LogNormalDistribution);
}

}  // namespace cairn::exporter

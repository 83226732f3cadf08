// Bessel functions of the orders 0 and 1, and Airy's. Near zero each is fitted in x, and beyond
// that in 1 / x, once its growth or oscillation is taken out.
#include <cmath>
#include <complex>

#include "worker/export/converters/special/special.h"

namespace cairn::exporter {
namespace {

constexpr Real kWaves = 8;  // Where the far fits of I, J and Y begin,
constexpr Real kDecay = 2;  // and that of K.
// From here on, the values to fit come from Hankel's series instead of the standard library.
constexpr Real kAsymptotic = 25;

// With z = -1 / x it is I, with 1 / x K, and with i / x J + iY, each over its leading term.
std::complex<Real> HankelSeries(Real order, std::complex<Real> z) {
  std::complex<Real> sum = 0, term = 1;
  for (int k = 1; k < 2 * kAsymptotic; ++k) {
    sum += term;
    term *= z * ((4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k));
  }
  return sum;
}

Tensor FittedBeyond(Tensor x, Real start, const std::function<Real(Real)>& f) {
  return Fitted(start / x, 0, 1, [&](Real ratio) { return f(start / ratio); });
}

Tensor FittedEven(Tensor x, Real end, const std::function<Real(Real)>& f) {
  return Fitted(x * x, 0, end * end, [&](Real square) { return f(std::sqrt(square)); });
}

Tensor TimesPower(Tensor value, Tensor x, int order) { return order == 0 ? value : value * x; }

// Those of order 1 are odd.
Tensor WithParity(Tensor value, Tensor x, int order) {
  return order == 0 ? value : Where(Less(x, 0), -value, value);
}

// J for x beyond kWaves, with `shift` added to its phase. Y lags a quarter turn behind.
Tensor Wave(Tensor x, Real order, Real shift) {
  const Real lag = (2 * order + 1) * kLongPi / 4;
  const auto envelope = [&](Real at) {
    if (at > kAsymptotic) return HankelSeries(order, {0, 1 / at});
    return std::complex(std::cyl_bessel_j(order, at), std::cyl_neumann(order, at)) *
           std::polar(std::sqrt(kLongPi * at / 2), lag - at);
  };
  const Tensor size = FittedBeyond(x, kWaves, [&](Real at) { return std::abs(envelope(at)); });
  // The 1 keeps the series from being fitted to more digits than the sum can use.
  const Tensor phase = FittedBeyond(x, kWaves, [&](Real at) { return std::arg(envelope(at)) + 1; });
  return size * Sqrt((2 / kLongPi) / x) * Sin(x + (phase + (kLongPi / 2 + shift - lag - 1)));
}

Tensor NearJ(Tensor x, int order) {
  const auto even = [&](Real at) { return std::cyl_bessel_j(order, at) / std::pow(at, order); };
  return TimesPower(FittedEven(x, kWaves, even), x, order);
}

Tensor BesselJ(Tensor x, int order) {
  return Where(Less(Abs(x), kWaves), NearJ(x, order), WithParity(Wave(Abs(x), order, 0), x, order));
}

// Y and K are a logarithm times J or I, and a smooth rest over x^order.
Tensor BesselY(Tensor x, int order) {
  const Tensor rest = FittedEven(x, kWaves, [&](Real at) {
    const Real singular = 2 / kLongPi * std::log(at) * std::cyl_bessel_j(order, at);
    return (std::cyl_neumann(order, at) - singular) * std::pow(at, order);
  });
  const Tensor near = (order == 0 ? rest : rest / x) + Log(x) * NearJ(x, order) * (2 / kLongPi);
  return Where(Equal(x, 0), -kInfinity, Where(Less(x, kWaves), near, Wave(x, order, -kLongPi / 2)));
}

// exp(x) K(x), for x beyond kDecay.
Tensor FarScaledK(Tensor x, Real order) {
  const auto levelled = [&](Real at) {
    if (at > kAsymptotic) return HankelSeries(order, 1 / at).real() * std::sqrt(kLongPi / 2);
    return std::cyl_bessel_k(order, at) * std::exp(at) * std::sqrt(at);
  };
  return FittedBeyond(x, kDecay, levelled) / Sqrt(x);
}

Tensor BesselK(Tensor x, int order, bool scaled) {
  const auto partner = [&](Real at) {
    return (order == 0 ? -1 : 1) * std::cyl_bessel_i(order, at);
  };
  const Tensor factor =
      FittedEven(x, kDecay, [&](Real at) { return partner(at) / std::pow(at, order); });
  const Tensor rest = FittedEven(x, kDecay, [&](Real at) {
    return (std::cyl_bessel_k(order, at) - std::log(at) * partner(at)) * std::pow(at, order);
  });
  const Tensor near = (order == 0 ? rest : rest / x) + Log(x) * TimesPower(factor, x, order);
  const Tensor far = FarScaledK(x, order);
  return Where(Equal(x, 0), kInfinity,
               Where(Less(x, kDecay), scaled ? near * Exp(x) : near, scaled ? far : far * Exp(-x)));
}

// Away from zero it is a Bessel function of the order 1/3.
Tensor AiryAi(Tensor x) {
  constexpr Real kThird = 1.0L / 3, kLow = -5.25, kHigh = 2.1;  // Beyond kWaves and kDecay.
  const auto exact = [&](Real at) {
    const Real root = std::sqrt(std::abs(at) / 3), z = 2 * kThird * std::pow(std::abs(at), 1.5L);
    if (at > 0) return root * std::cyl_bessel_k(kThird, z) / kLongPi;
    return root * (std::sqrt(3.0L) * std::cyl_bessel_j(kThird, z) - std::cyl_neumann(kThird, z)) /
           2;
  };
  const Tensor size = Abs(x), root = Sqrt(size / 3), z = size * Sqrt(size) * (2 * kThird);
  const Tensor outside =
      Where(Less(x, 0), Wave(z, kThird, kLongPi / 6), FarScaledK(z, kThird) * Exp(-z) / kLongPi);
  return Where(And(Less(kLow, x), Less(x, kHigh)), Fitted(x, kLow, kHigh, exact), root * outside);
}

}  // namespace

Tensor ScaledBesselI(Tensor x, int order) {
  const auto exact = [&](Real at) {
    if (at < kAsymptotic) return std::cyl_bessel_i(order, at) * std::exp(-at);
    return HankelSeries(order, -1 / at).real() / std::sqrt(2 * kLongPi * at);
  };
  const Tensor size = Abs(x);
  const Tensor near =
      Fitted(size, 0, kWaves, [&](Real at) { return exact(at) / std::pow(at, order); });
  const Tensor far = FittedBeyond(size, kWaves, [&](Real at) { return exact(at) * std::sqrt(at); });
  return Where(Less(size, kWaves), TimesPower(near, x, order),
               WithParity(far / Sqrt(size), x, order));
}

void AddBesselFunctions(Dispatcher& t) {
  for (const int order : {0, 1}) {
    const auto named = [&](std::string_view kind) { return absl::StrCat("special_", kind, order); };
    AddSpecial(t, named("bessel_j"), [=](Tensor x) { return BesselJ(x, order); });
    AddSpecial(t, named("bessel_y"), [=](Tensor x) { return BesselY(x, order); });
    AddSpecial(t, named("i") + "e", [=](Tensor x) { return ScaledBesselI(x, order); });
    AddSpecial(t, named("i") + " " + named("modified_bessel_i") + (order == 0 ? " i0" : ""),
               [=](Tensor x) { return ScaledBesselI(x, order) * Exp(Abs(x)); });
    AddSpecial(t, named("modified_bessel_k"), [=](Tensor x) { return BesselK(x, order, false); });
    AddSpecial(t, named("scaled_modified_bessel_k"),
               [=](Tensor x) { return BesselK(x, order, true); });
  }
  AddSpecial(t, "special_airy_ai", AiryAi);
  AddSpecial(t, "special_spherical_bessel_j0",
             [](Tensor x) { return Where(Equal(x, 0), 1, Where(IsInfinite(x), 0, Sin(x) / x)); });
}

}  // namespace cairn::exporter

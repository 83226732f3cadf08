// The gamma function's logarithm, its derivatives, its incomplete forms, and Hurwitz's zeta.
#include <cmath>

#include "worker/export/converters/special/special.h"

namespace cairn::exporter {
namespace {

// From here on the asymptotic series below are exact in float64.
constexpr int kFar = 10;

// The Bernoulli numbers B2, B4 and so on, each divided by divisor(2), divisor(4) and so on.
std::vector<Real> Bernoulli(const std::function<Real(int)>& divisor) {
  std::vector<Real> numbers = {1.0L / 6,       -1.0L / 30,      1.0L / 42, -1.0L / 30,
                               5.0L / 66,      -691.0L / 2730,  7.0L / 6,  -3617.0L / 510,
                               43867.0L / 798, -174611.0L / 330};
  for (int i = 0; i < std::ssize(numbers); ++i) numbers[i] /= divisor(2 * i + 2);
  return numbers;
}

// What Stirling's formula leaves of lgamma(x).
Tensor StirlingRest(Tensor x) {
  return Polynomial(1 / (x * x), Bernoulli([](int n) { return n * (n - 1); })) / x;
}

Tensor LogGammaOfPositive(Tensor x) {
  const Tensor is_small = Less(x, 0.5), y = Where(is_small, x + 1, x);
  // Without its two zeros, so that the result keeps its relative precision near them.
  const auto without_zeros = [](Real logarithm) {
    const Real at = std::exp(logarithm);
    return std::lgamma(at) / ((at - 1) * (at - 2));
  };
  const Tensor near = Fitted(Log(y), std::log(0.5L), std::log(Real{kFar}), without_zeros);
  const Tensor far = (x - 0.5) * (Log(x) - 1) + (std::log(2 * kLongPi) - 1) / 2 + StirlingRest(x);
  return Where(Less(x, kFar), near * (y - 1) * (y - 2) - Where(is_small, Log(x), 0), far);
}

// The distance from the nearest integer is exact, unlike the product of a large x and pi.
Tensor FromNearestInteger(Tensor x) { return x - Op("Round", {x}); }

Tensor LogGamma(Tensor x) {
  const Tensor is_negative = Less(x, 0),
               positive = LogGammaOfPositive(Where(is_negative, 1 - x, Abs(x)));
  const Tensor reflected = std::log(kLongPi) - Log(Abs(Sin(FromNearestInteger(x) * kLongPi)));
  return Where(IsInfinite(x), kInfinity, Where(is_negative, reflected - positive, positive));
}

Tensor Digamma(Tensor x) {
  const Tensor is_negative = Less(x, 0), y = Where(is_negative, 1 - x, x), far = y + kFar;
  const Tensor inverse_square = 1 / (far * far);
  Tensor sum = Log(far) - 0.5 / far -
               inverse_square * Polynomial(inverse_square, Bernoulli([](int n) { return n; }));
  for (int k = kFar - 1; k >= 0; --k) sum = sum - 1 / (y + k);
  const Tensor rest = FromNearestInteger(x);
  const Tensor cotangent = Sin((0.5 - Abs(rest)) * kLongPi) / Sin(rest * kLongPi);
  const Tensor reflected = Where(Equal(rest, 0), kNan, sum - cotangent * kLongPi);
  return Where(Equal(x, 0), -1 / x, Where(is_negative, reflected, sum));
}

// Sums the first terms, and the others by Euler and Maclaurin's formula.
Tensor ZetaOfPositive(Tensor s, Tensor q) {
  const Tensor far = q + kFar, power = Op("Pow", {far, -s});
  const std::vector<Real> weights = Bernoulli([](int n) { return std::tgamma(n + 1.0L); });
  Tensor derivative = power * s / far, tail = power * 0.5;
  for (int k = 0; k < std::ssize(weights); ++k) {
    tail = tail + derivative * weights[k];
    derivative = derivative * ((s + (2 * k + 1)) / far) * ((s + (2 * k + 2)) / far);
  }
  Tensor sum = Where(Equal(power, 0), 0, tail) + Op("Pow", {far, 1 - s}) / (s - 1);
  for (int k = kFar - 1; k >= 0; --k) sum = sum + Op("Pow", {q + k, -s});
  return sum;
}

// The terms with a negative base, which need a whole s, are the difference of two other sums.
Tensor Zeta(Tensor s, Tensor q) {
  const Tensor is_positive = Less(0, q), below = Floor(q);
  const Tensor starts = Stack({Where(is_positive, q, q - below), below + 1 - q, 1 - q}, q.rank());
  const Tensor sums = ZetaOfPositive(AsColumn(s), Abs(starts)), own = Select(sums, -1, 0);
  const Tensor mirrored = Op("Pow", {-1, s}) * (Select(sums, -1, 1) - Select(sums, -1, 2));
  const Tensor value = Where(is_positive, own, Where(Equal(q, below), kInfinity, own + mirrored));
  return Where(Equal(s, 1), kInfinity, Where(Less(s, 1), kNan, value));
}

Tensor Polygamma(Call& c) {
  const int64_t n = c.Int("n");
  const Tensor x = Doubles(c.Self());
  if (n == 0) return Digamma(x);
  const Real factor = (n % 2 == 1 ? 1 : -1) * std::tgamma(n + 1.0L);
  return Zeta(c.builder.Scalar(DType::kFloat64, n + 1), x) * factor;
}

// log(x / a) - (x - a) / a, which is never positive.
Tensor LogRatioRest(Tensor a, Tensor x) {
  const Tensor excess = (x - a) / a;
  return Min(Where(Less(Abs(excess), 0.5), Log1p(excess), Log(x / a)) - excess, 0);
}

// A regularised incomplete gamma function, which is the share of the gamma distribution below or
// above x. It gives the lower share where x < a + 1, by its series, and otherwise the upper one, by
// Legendre's continued fraction in Lentz's form. Both take a few times sqrt(a) steps at most.
Tensor SmallerShare(Tensor a, Tensor x, Tensor is_lower) {
  constexpr int kMostSteps = 10'000;
  const Tensor first = 1 / (x + 1 - a), one = FullLike(first, 1);
  const auto unsettled = [&](const Tensors& now) {
    return AnyOf(Less(2 * kEpsilon, Where(is_lower, now[1] / now[0], Abs(now[3] * now[4] - 1))));
  };
  // The sum and its last term; the fraction, and the ratios of its numerators and denominators.
  const Tensors start = {one, one, first, one * kInfinity, first};
  const Tensors end = LoopWhile(kMostSteps, start, unsettled, [&](Tensor step, const Tensors& now) {
    const Tensor n = Doubles(step + 1), term = now[1] * x / (a + n);
    const Tensor above = n * (a - n), beside = x - a + (n * 2 + 1);
    const Tensor upper = beside + above / now[3], lower = 1 / (beside + above * now[4]);
    // Rounding may keep a settled fraction from standing still, so it is held.
    const Tensor moves = Less(2 * kEpsilon, Abs(now[3] * now[4] - 1));
    return Tensors{now[0] + term, term, Where(moves, now[2] * upper * lower, now[2]),
                   Where(moves, upper, now[3]), Where(moves, lower, now[4])};
  });
  // The logarithm of x^a exp(-x) / gamma(a), whose terms would cancel for a large a.
  const Tensor large = a * LogRatioRest(a, x) + Log(a / (2 * kLongPi)) * 0.5 - StirlingRest(a);
  const Tensor factor = Where(Less(a, kFar), a * Log(x) - x - LogGammaOfPositive(a), large);
  return Exp(factor) * Where(is_lower, end[0] / a, end[2]);
}

// The first terms of Temme's expansion for a large a.
Tensor ShareOfLarge(Tensor a, Tensor x, bool upper) {
  const Tensor rest = LogRatioRest(a, x), size = Sqrt(rest * -2);
  const Tensor eta = Where(Less(x, a), -size, size), near = Min(Max(eta, -1), 1);
  const Tensor series = Polynomial(near, {-1.0L / 3, 1.0L / 12, -2.0L / 135, 1.0L / 864}) -
                        Polynomial(near, {1.0L / 540, 1.0L / 288}) / a;
  const Tensor correction = Exp(a * rest) / Sqrt(a * (2 * kLongPi)) * series;
  const double side = upper ? 1 : -1;
  return Erfc(eta * Sqrt(a * 0.5) * side) * 0.5 + correction * side;
}

Tensor IncompleteGamma(const Call& c, bool upper) {
  constexpr double kLarge = 1e5;
  const Tensor a = Doubles(c.Self()), x = Doubles(c.Get("other"));
  const Tensor is_inside = And(Less(0, Min(a, x)), Less(Max(a, x), kInfinity));
  const Tensor iterates = And(is_inside, Less(a, kLarge)), is_lower = Less(x, a + 1);
  const Tensor smaller =
      SmallerShare(Where(iterates, a, 1), Where(iterates, x, 1), Or(is_lower, Not(iterates)));
  const Tensor share = Where(upper ? Not(is_lower) : is_lower, smaller, 1 - smaller);
  // Where one of the two is 0 or infinite, all of the mass lies on one side.
  const Tensor is_undefined = Or(Not(AtMost(0, Min(a, x))), Equal(a, x));
  const Tensor limit = Where(is_undefined, kNan, Doubles(upper ? Less(x, a) : Less(a, x)));
  return Where(iterates, share, Where(is_inside, ShareOfLarge(a, x, upper), limit));
}

}  // namespace

void AddGammaFunctions(Dispatcher& t) {
  AddSpecial(t, "lgamma special_gammaln", LogGamma);
  AddSpecial(t, "digamma special_digamma special_psi", Digamma);
  t.Add("polygamma special_polygamma", "n self", Polygamma);
  t.Add("special_zeta special_zeta.self_scalar special_zeta.other_scalar", "self other",
        [](Call& c) {
          const Tensors in = Promoted({c.Self(), c.Get("other")});
          return Zeta(Doubles(in[0]), Doubles(in[1]));
        });
  t.Add("igamma special_gammainc", "self other", [](Call& c) { return IncompleteGamma(c, false); });
  t.Add("igammac special_gammaincc", "self other",
        [](Call& c) { return IncompleteGamma(c, true); });
}

}  // namespace cairn::exporter

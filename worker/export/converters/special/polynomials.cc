// Orthogonal polynomials, by their recurrences. Each element may have a degree of its own.
#include "worker/export/converters/special/special.h"

namespace cairn::exporter {
namespace {

struct Recurrence {
  Real slope, offset;  // Of the polynomial of degree 1. That of degree 0 is 1.
  // The polynomial of degree k + 1, from those of the degrees k and k - 1.
  std::function<Tensor(Tensor x, Tensor k, Tensor last, Tensor before)> next;
};

// As in PyTorch, a degree is truncated, and one that is negative or not finite gives 0.
Tensor Recur(const Recurrence& recurrence, Tensor x, Tensor n) {
  const Tensor is_valid = And(Less(-1, n), Less(n, kInfinity));
  const Tensor degree = Floor(Where(is_valid, Max(n, 0), 0));
  const Tensor one = FullLike(x + degree, 1);
  const Tensors start = {one, one * (x * recurrence.slope + recurrence.offset)};
  const Tensors end = Loop(LargestCount(degree), start, [&](Tensor step, const Tensors& now) {
    const Tensor k = Doubles(step + 1);
    return Tensors{Where(AtMost(k, degree), now[1], now[0]), recurrence.next(x, k, now[1], now[0])};
  });
  return Where(is_valid, end[0], 0);
}

void AddRecurrence(Dispatcher& t, const std::string& name, const Recurrence& recurrence,
                   bool shifted = false) {
  const std::string op = "special_" + name;
  t.Add(op + " " + op + ".x_scalar " + op + ".n_scalar", "x n", [=](Call& c) {
    const Tensors in = Promoted({c.Get("x"), c.Get("n")});
    const Tensor x = Doubles(in[0]);
    return Recur(recurrence, shifted ? x * 2 - 1 : x, Doubles(in[1]));
  });
}

}  // namespace

void AddPolynomials(Dispatcher& t) {
  const auto chebyshev = [](Tensor x, Tensor, Tensor last, Tensor before) {
    return x * 2 * last - before;
  };
  const std::pair<std::string, Recurrence> kinds[] = {{"t", {1, 0, chebyshev}},
                                                      {"u", {2, 0, chebyshev}},
                                                      {"v", {2, -1, chebyshev}},
                                                      {"w", {2, 1, chebyshev}}};
  for (const auto& [kind, recurrence] : kinds) {
    AddRecurrence(t, "chebyshev_polynomial_" + kind, recurrence);
    AddRecurrence(t, "shifted_chebyshev_polynomial_" + kind, recurrence, true);
  }
  for (const Real factor : {1, 2}) {
    const auto hermite = [=](Tensor x, Tensor k, Tensor last, Tensor before) {
      return (x * last - k * before) * factor;
    };
    AddRecurrence(t, factor == 1 ? "hermite_polynomial_he" : "hermite_polynomial_h",
                  {factor, 0, hermite});
  }
  const auto laguerre = [](Tensor x, Tensor k, Tensor last, Tensor before) {
    return ((k * 2 + 1 - x) * last - k * before) / (k + 1);
  };
  AddRecurrence(t, "laguerre_polynomial_l", {-1, 1, laguerre});
  const auto legendre = [](Tensor x, Tensor k, Tensor last, Tensor before) {
    return ((k * 2 + 1) * x * last - k * before) / (k + 1);
  };
  AddRecurrence(t, "legendre_polynomial_p", {1, 0, legendre});
}

}  // namespace cairn::exporter

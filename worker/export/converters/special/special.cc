#include "worker/export/converters/special/special.h"

#include <algorithm>
#include <cmath>

namespace cairn::exporter {

Tensor Fitted(Tensor x, Real low, Real high, const std::function<Real(Real)>& f) {
  constexpr int kPoints = 64;
  const Real middle = (low + high) / 2, radius = (high - low) / 2;
  std::vector<Real> terms(kPoints);
  Real largest = 0;
  for (int i = 0; i < kPoints; ++i) {
    const Real angle = kLongPi * (i + 0.5L) / kPoints, value = f(middle + radius * std::cos(angle));
    largest = std::max(largest, std::abs(value));
    for (int k = 0; k < kPoints; ++k) terms[k] += value * std::cos(k * angle) * 2 / kPoints;
  }
  while (terms.size() > 3 && std::abs(terms.back()) < largest * kEpsilon / 8) terms.pop_back();
  // Clenshaw's recurrence.
  const Tensor twice = (x - middle) * (2 / radius);
  Tensor later = x.builder().Scalar(x.dtype(), 0),
         now = x.builder().Scalar(x.dtype(), terms.back());
  for (size_t k = terms.size() - 2; k > 0; --k) {
    later = std::exchange(now, twice * now - later + terms[k]);
  }
  return twice * now * 0.5 - later + terms[0] / 2;
}

Tensor Polynomial(Tensor x, const std::vector<Real>& coefficients) {
  Tensor sum = x.builder().Scalar(x.dtype(), coefficients.back());
  for (size_t k = coefficients.size() - 1; k-- > 0;) sum = x * sum + coefficients[k];
  return sum;
}

void AddSpecial(Dispatcher& table, std::string_view names, const std::function<Tensor(Tensor)>& f) {
  table.Add(names, "self", [f](Call& c) { return f(Doubles(c.Self())); });
}

}  // namespace cairn::exporter

// Special functions, of float64 tensors. ONNX has none of them.
#pragma once

#include <functional>
#include <numbers>
#include <vector>

#include "worker/export/converters/formulas.h"

namespace cairn::exporter {

inline constexpr Real kLongPi = std::numbers::pi_v<Real>;

// The Chebyshev series of a smooth `f` between `low` and `high`, at `x`. Its coefficients are
// computed here, from values of `f` in long double, and it ends where float64 would lose the rest.
// Outside the interval it may give anything.
Tensor Fitted(Tensor x, Real low, Real high, const std::function<Real(Real)>& f);
Tensor Polynomial(Tensor x, const std::vector<Real>& coefficients);  // The constant comes first.

// Registers a function of one float64 tensor.
void AddSpecial(Dispatcher& table, std::string_view names, const std::function<Tensor(Tensor)>& f);

Tensor Erfc(Tensor x);

}  // namespace cairn::exporter

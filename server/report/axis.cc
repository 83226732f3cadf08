#include "server/report/axis.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/display.h"

namespace cairn::report {

Axis::Axis(double low, double high, Scale scale) : low_(low), high_(high), scale_(scale) {
  const double size = std::max(std::abs(low), std::abs(high));
  if (high - low > std::max(size * 1e-12, 1e-300)) return;
  const bool by_one = scale != Scale::kLogarithmic &&
                      (size < 1e-280 || (scale == Scale::kWholeNumbers && size < 1e12));
  const double margin = by_one ? 1 : size / 10;
  low_ = std::max(low - margin, std::numeric_limits<double>::lowest());
  high_ = std::min(high + margin, std::numeric_limits<double>::max());
}

double Axis::Position(double value) const {
  // Halving keeps the widest range finite.
  const auto scaled = [&](double v) { return scale_ == Scale::kLogarithmic ? std::log(v) : v / 2; };
  const double range = scaled(high_) - scaled(low_);
  return range > 0 ? std::clamp((scaled(value) - scaled(low_)) / range, 0.0, 1.0) : 0.5;
}

std::vector<Tick> Axis::Ticks(int most) const {
  std::vector<Tick> ticks;
  if (scale_ == Scale::kLogarithmic) ticks = PowerTicks(most);
  if (ticks.size() < 2) ticks = EvenTicks(most);
  if (ticks.size() < 2) ticks = {{0, FormatNumber(low_, 6)}, {1, FormatNumber(high_, 6)}};
  return ticks;
}

std::vector<Tick> Axis::EvenTicks(int most) const {
  const double rough = high_ / most - low_ / most;
  if (rough < 1e-305) return {};
  const double power = std::pow(10, std::floor(std::log10(rough)));
  for (const double factor : {1, 2, 5, 10, 20}) {
    const double step = std::max(power * factor, scale_ == Scale::kWholeNumbers ? 1.0 : 0.0);
    const double first = std::ceil(low_ / step - 1e-9);
    const double count = std::floor(high_ / step + 1e-9) - first + 1;
    if (count > most || !std::isfinite(step)) continue;
    const double size = std::max({std::abs(low_), std::abs(high_), step});
    const int digits = std::max(4, static_cast<int>(std::log10(size / step)) + 2);
    std::vector<Tick> ticks;
    for (int i = 0; i < count; ++i) {
      const double value = (first + i) * step;
      ticks.push_back({Position(value), FormatNumber(value, digits)});
    }
    return ticks;
  }
  return {};
}

std::vector<Tick> Axis::PowerTicks(int most) const {
  const int first = static_cast<int>(std::floor(std::log10(low_)));
  const int last = static_cast<int>(std::floor(std::log10(high_)));
  const auto at = [&](const std::vector<int>& factors, int stride) {
    std::vector<Tick> ticks;
    for (int exponent = first; exponent <= last; ++exponent) {
      for (const int factor : factors) {
        const double value = factor * std::pow(10, exponent);
        if (exponent % stride != 0 || value < low_ * 0.9999 || value / 1.0001 > high_) continue;
        ticks.push_back({Position(value), FormatNumber(value)});
      }
    }
    return ticks;
  };
  std::vector<Tick> ticks = at({1, 2, 5}, 1);
  if (std::cmp_greater(ticks.size(), most)) ticks = at({1, 3}, 1);
  for (int stride = 1; std::cmp_greater(ticks.size(), most); ++stride) ticks = at({1}, stride);
  return ticks;
}

}  // namespace cairn::report

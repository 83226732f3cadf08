#include "server/report/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "base/display.h"

namespace cairn::report {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool Drawable(double value, bool logarithmic) {
  return std::isfinite(value) && (!logarithmic || value > 0);
}

}  // namespace

std::string Summarize(const Series& series, bool logarithmic) {
  std::string text = absl::StrCat("last ", FormatNumber(series.values.back()));
  size_t hidden = 0;
  double lowest = kInfinity;
  int64_t lowest_step = 0;
  for (size_t i = 0; i < series.values.size(); ++i) {
    const double value = series.values[i];
    if (!Drawable(value, logarithmic)) ++hidden;
    if (std::isfinite(value) && value < lowest) {
      lowest = value;
      lowest_step = series.steps[i];
    }
  }
  if (lowest < kInfinity) {
    absl::StrAppend(&text, ", lowest ", FormatNumber(lowest), " at ", lowest_step);
  }
  if (hidden > 0) {
    absl::StrAppend(&text, ", ", hidden,
                    logarithmic ? " not finite or not positive" : " not finite");
  }
  return text;
}

Axis StepAxis(const Chart& chart) {
  double low = kInfinity;
  double high = -kInfinity;
  for (const Panel& panel : chart.panels) {
    for (const Series& series : panel.series) {
      low = std::min(low, static_cast<double>(series.steps.front()));
      high = std::max(high, static_cast<double>(series.steps.back()));
    }
  }
  return {low, high, Axis::Scale::kWholeNumbers};
}

Axis ValueAxis(const Panel& panel) {
  double low = kInfinity;
  double high = -kInfinity;
  for (const Series& series : panel.series) {
    for (const double value : series.values) {
      if (!Drawable(value, panel.logarithmic)) continue;
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  if (low > high) low = high = 1;
  if (panel.logarithmic) return {low, high, Axis::Scale::kLogarithmic};
  // A loss that falls most of the way to zero is best read against zero.
  if (low > 0 && low < high / 5) low = 0;
  return {low, high, Axis::Scale::kLinear};
}

std::vector<std::vector<Position>> Trace(const Series& series, bool logarithmic, const Axis& steps,
                                         const Axis& values, int columns) {
  const auto x = [&](size_t i) { return steps.Position(static_cast<double>(series.steps[i])); };
  const auto column = [&](size_t i) { return static_cast<int>(x(i) * columns); };
  std::vector<std::vector<Position>> lines;
  bool broken = true;
  for (size_t begin = 0, end = 0; begin < series.values.size(); begin = end) {
    std::vector<size_t> kept;  // First, lowest, highest and last.
    for (const int here = column(begin); end < series.values.size() && column(end) == here; ++end) {
      const double value = series.values[end];
      if (!Drawable(value, logarithmic)) continue;
      if (kept.empty()) kept.assign(4, end);
      if (value < series.values[kept[1]]) kept[1] = end;
      if (value > series.values[kept[2]]) kept[2] = end;
      kept[3] = end;
    }
    if (kept.empty()) {
      broken = true;
      continue;
    }
    if (broken || kept[0] != begin) lines.emplace_back();
    broken = kept[3] != end - 1;
    std::ranges::sort(kept);
    kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
    for (const size_t i : kept) lines.back().push_back({x(i), values.Position(series.values[i])});
  }
  return lines;
}

}  // namespace cairn::report

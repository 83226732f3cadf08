#include "worker/toolkit/search/ctc_prefix.h"

#include <algorithm>
#include <cmath>

namespace cairn::search {
namespace {

// A term so far below the largest is lost in the rounding of the float scores.
constexpr double kNegligibleGap = 30;

double SumOfPaths(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  return low > high - kNegligibleGap ? high + std::log1p(std::exp(low - high)) : high;
}

}  // namespace

CtcPrefix::CtcPrefix(std::span<const float> scores, int64_t outputs, int32_t blank)
    : scores_(scores), outputs_(outputs), blank_(blank), on_blank_(scores.size() / outputs + 1) {
  for (int64_t t = 0; t < frames(); ++t) on_blank_[t + 1] = on_blank_[t] + Score(t, blank);
  on_either_ = on_blank_;
}

double CtcPrefix::ScoreOf(int32_t label) const {
  if (label == blank_) return on_either_.back();
  const std::vector<double>& before = PathsBefore(label);
  double top = -INFINITY, sum = 0;
  for (int64_t t = 0; t < frames(); ++t) top = std::max(top, before[t] + Score(t, label));
  for (int64_t t = 0; t < frames(); ++t) {
    const double term = before[t] + Score(t, label);
    if (term > top - kNegligibleGap) sum += std::exp(term - top);
  }
  return top + std::log(sum);
}

CtcPrefix CtcPrefix::Extended(int32_t label) const {
  const std::vector<double>& before = PathsBefore(label);
  CtcPrefix next = *this;
  next.last_ = label;
  double on_label = next.on_blank_[0] = next.on_either_[0] = -INFINITY;
  for (int64_t t = 0; t < frames(); ++t) {
    on_label = SumOfPaths(on_label, before[t]) + Score(t, label);
    next.on_blank_[t + 1] = next.on_either_[t] + Score(t, blank_);
    next.on_either_[t + 1] = SumOfPaths(on_label, next.on_blank_[t + 1]);
  }
  return next;
}

}  // namespace cairn::search

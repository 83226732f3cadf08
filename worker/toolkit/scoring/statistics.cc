#include "worker/toolkit/scoring/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace cairn::scoring {

std::array<double, 2> BootstrapInterval(std::vector<Unit> units) {
  std::ranges::sort(units);
  // A large set has a narrow interval, which fewer samples find as closely.
  const size_t samples = std::clamp<size_t>(30'000'000 / units.size(), 1'000, 10'000);
  const bool has_other = std::ranges::any_of(units, &Unit::other_length);
  // The standard fixes this generator's numbers, but not those of its distributions.
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): results must repeat.
  std::vector<double> rates;
  while (rates.size() < samples) {
    Unit sum;
    for (size_t i = 0; i < units.size(); ++i) {
      const Unit& drawn = units[uint64_t{random()} * units.size() >> 32];
      sum = {sum.errors + drawn.errors, sum.length + drawn.length,
             sum.other_errors + drawn.other_errors, sum.other_length + drawn.other_length};
    }
    if (sum.length == 0 || (has_other && sum.other_length == 0)) continue;
    rates.push_back(100.0 * sum.errors / sum.length -
                    (has_other ? 100.0 * sum.other_errors / sum.other_length : 0));
  }
  std::ranges::sort(rates);
  const size_t tail = samples / 40;
  return {rates[tail], rates[samples - 1 - tail]};
}

double PairedPValue(std::span<const Unit> units) {
  std::vector<int64_t> sizes;
  int64_t observed = 0;
  double squares = 0;
  for (const Unit& unit : units) {
    const int64_t difference = unit.errors - unit.other_errors;
    if (difference != 0) sizes.push_back(std::abs(difference));
    observed += difference;
    squares += static_cast<double>(difference * difference);
  }
  if (observed == 0) return 1;
  // A swap makes a difference's size count against the other system. The sum is as far from 0 as
  // the observed one if the sizes on one side come to at most `limit`.
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  const int64_t limit = (total - std::abs(observed)) / 2;
  constexpr double kMostSteps = 2e9;
  if (static_cast<double>(limit) * static_cast<double>(sizes.size()) > kMostSteps) {
    // So many differences have a normal sum. Its values lie 2 apart, hence the 1.
    return std::erfc(static_cast<double>(std::abs(observed) - 1) / std::sqrt(2 * squares));
  }
  std::ranges::sort(sizes);
  std::vector<double> chances(limit + 1);
  chances[0] = 1;
  // Chances that a double can hardly hold are dropped, since arithmetic on them is slow.
  constexpr double kNegligible = 1e-290;
  int64_t lowest = 0, highest = 0;
  for (const int64_t size : sizes) {
    highest = std::min(limit, highest + size);
    for (int64_t sum = highest; sum >= lowest; --sum)
      chances[sum] = (chances[sum] + (sum >= size ? chances[sum - size] : 0)) / 2;
    while (lowest <= highest && chances[lowest] < kNegligible) chances[lowest++] = 0;
    while (highest > lowest && chances[highest] < kNegligible) chances[highest--] = 0;
  }
  return std::min(1.0, 2 * std::accumulate(chances.begin(), chances.end(), 0.0));
}

}  // namespace cairn::scoring

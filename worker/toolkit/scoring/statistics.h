// How far error rates would move on another sample of the same kind of speech. The same counts
// always give the same figures, in whatever order they come.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

namespace cairn::scoring {

// The errors in something that is drawn as a whole, such as an utterance or a speaker.
struct Unit {
  int64_t errors = 0;
  int64_t length = 0;
  // Those of the system to compare with, if there is one.
  int64_t other_errors = 0;
  int64_t other_length = 0;

  auto operator<=>(const Unit&) const = default;
};

// The middle 95% of the error rate in percent, less that of the other system, when as many units
// are drawn again with replacement (Bisani and Ney's bootstrap). Some unit must have words.
std::array<double, 2> BootstrapInterval(std::vector<Unit> units);

// The chance of a difference in errors at least this large, in either direction, if the two
// systems' results on each unit were swapped at the toss of a coin.
double PairedPValue(std::span<const Unit> units);

}  // namespace cairn::scoring

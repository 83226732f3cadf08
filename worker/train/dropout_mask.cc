#include "worker/train/dropout_mask.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "worker/data/random.h"

namespace cairn::train {

void FillDropoutMask(std::span<float> mask, double rate, int64_t seed) {
  using Draws = std::array<uint16_t, 4>;
  constexpr int kLevels = 1 << 16;
  const int kept_levels = std::lround((1 - rate) * kLevels);
  // Chosen by index, since a branch would be mispredicted.
  const std::array<float, 2> values = {0, static_cast<float>(kLevels) / std::max(kept_levels, 1)};
  data::Random random(data::Purpose::kDropout, {seed});
  const auto fill = [&](std::span<float> part) {
    const auto draws = std::bit_cast<Draws>(random.Next());
    for (size_t i = 0; i < part.size(); ++i) part[i] = values[draws[i] < kept_levels];
  };
  for (; mask.size() >= Draws().size(); mask = mask.subspan(Draws().size())) {
    fill(mask.first(Draws().size()));
  }
  fill(mask);
}

}  // namespace cairn::train

// The few shapes to which batches are padded, so that steps can be replayed as graphs.
#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <cstdint>

namespace cairn::train {

struct BatchShape {
  int64_t rows = 0;
  int64_t frames = 0;
  int64_t labels = 0;

  auto operator<=>(const BatchShape&) const = default;
};

// There are eight common sizes from each power of two to the next, so less than a ninth of a
// rounded size is padding.
inline int64_t RoundToCommonSize(int64_t size) {
  const int64_t unit = std::max<int64_t>(std::bit_floor<uint64_t>(size) / 8, 1);
  return (size + unit - 1) / unit * unit;
}

// Labels are rounded coarsely, as their padding costs next to nothing.
inline BatchShape Padded(BatchShape shape, int64_t most_rows) {
  return {std::min(RoundToCommonSize(shape.rows), most_rows), RoundToCommonSize(shape.frames),
          static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(shape.labels, 64)))};
}

}  // namespace cairn::train

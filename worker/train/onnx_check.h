// Compares an export with the checkpoint that it was made of.
#pragma once

#include <array>
#include <optional>

#include "worker/train/model.h"

namespace cairn::train {

// Batch sizes and lengths, even and odd. The last is long enough for any ordinary front end.
inline constexpr std::array<std::array<int64_t, 2>, 7> kCheckedSizes = {
    {{3, 64}, {1, 37}, {5, 101}, {2, 18}, {2, 3}, {1, 1}, {2, 487}}};

// Noise, with lengths that differ.
data::Batch MakeBatch(const data::InputType& input, int64_t sequences, int64_t frames);

// The largest one within the lengths. It is an error if that exceeds `tolerance`, which by default
// is what rounding explains.
absl::StatusOr<double> Difference(const ModelOutput& expected, const ModelOutput& got,
                                  std::optional<double> tolerance);

}  // namespace cairn::train

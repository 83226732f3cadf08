// Compares an export with the checkpoint that it was made of.
#pragma once

#include <array>
#include <optional>

#include "worker/toolkit/train/model.h"
#include "worker/toolkit/train/own_operators.h"

namespace cairn::train {

struct ChunkProgram;

// Batch sizes and lengths, even and odd. The last is long enough for any ordinary front end.
inline constexpr std::array<std::array<int64_t, 2>, 7> kCheckedSizes = {
    {{3, 64}, {1, 37}, {5, 101}, {2, 18}, {2, 3}, {1, 1}, {2, 487}}};

// Noise, with lengths that differ.
data::Batch MakeBatch(const data::InputType& input, int64_t sequences, int64_t frames);

// The first states of so many rows. An axis that varies, besides the batch, is empty.
Tensors ZerosFor(std::span<const graph::ValueInfo> states, int64_t rows);
// A length at which a stream has passed several blocks and outlasted its states, and ends within a
// block.
int64_t CheckedStreamFrames(const ChunkProgram& chunks);

// For the outputs of several runs: the largest, over the outputs, of the errors' norm divided by
// the expected values'. It is infinite if a shape or an integer differs, or a value is newly NaN.
double RelativeError(std::span<const Tensors> expected, std::span<const Tensors> got);

// The largest difference within the lengths. It is an error if that exceeds `tolerance`, which by
// default is what rounding explains.
absl::StatusOr<double> Difference(const ModelOutput& expected, const ModelOutput& got,
                                  std::optional<double> tolerance);

}  // namespace cairn::train

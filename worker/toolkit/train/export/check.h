// Compares an export with the checkpoint that it was made of.
#pragma once

#include <array>
#include <optional>

#include "worker/toolkit/train/export/streaming_graph.h"
#include "worker/toolkit/train/interpreter/kernel.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

// The batch sizes and lengths at which an export is checked, both even and odd. The last is long
// enough for any ordinary front end.
inline constexpr std::array<std::array<int64_t, 2>, 7> kCheckedSizes = {
    {{3, 64}, {1, 37}, {5, 101}, {2, 18}, {2, 3}, {1, 1}, {2, 487}}};

// A batch of noise, whose sequences differ in length.
data::Batch MakeBatch(const data::InputType& input, int64_t sequences, int64_t frames);

// The first states of so many rows. An axis that varies, besides the batch, is empty.
Tensors ZerosFor(std::span<const graph::ValueInfo> states, int64_t rows);
// A length at which a stream has passed several blocks and outlasted its states, and ends within a
// block.
int64_t CheckedStreamFrames(const ChunkProgram& chunks);

// Each element of the arguments has the outputs of one run. An output's relative error is the norm
// of its errors in all runs, divided by the norm of its expected values. This gives the largest. It
// is infinite if a shape or an integer differs, or a value is newly NaN.
double RelativeError(std::span<const Tensors> expected, std::span<const Tensors> got);

// The largest difference within the lengths. It is an error if that exceeds `tolerance`, which by
// default is what rounding explains.
absl::StatusOr<double> Difference(const ModelOutput& expected, const ModelOutput& got,
                                  std::optional<double> tolerance);

}  // namespace cairn::train

#include "worker/toolkit/train/export/check.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <random>

#include "base/status.h"
#include "worker/toolkit/data/features/front_end.h"

namespace cairn::train {
namespace {

constexpr double kRelativeTolerance = 1e-4;
constexpr double kMaskValue = 1e4;  // Values beyond this mask outputs, and are not typical.

}  // namespace

data::Batch MakeBatch(const data::InputType& input, int64_t sequences, int64_t frames) {
  data::Batch batch{.ids = std::vector<std::string>(sequences, "a test"), .max_length = frames};
  if (input.front_end.empty()) {
    batch.frames.resize(sequences * frames * input.dim);
  } else {
    batch.front_end = data::FrontEnd::ThatMakes(input).value();
  }
  std::mt19937 random(frames);
  std::normal_distribution<float> normal;
  for (int64_t row = 0; row < sequences; ++row) {
    batch.lengths.push_back(frames - (row + 1) % sequences * frames / (2 * sequences));
    if (batch.front_end) {
      std::ranges::generate(
          batch.samples.emplace_back(batch.front_end->Samples(batch.lengths[row])),
          [&] { return normal(random) / 10; });
      continue;
    }
    std::generate_n(&batch.frames[row * frames * input.dim], batch.lengths[row] * input.dim, [&] {
      return input.classes > 0 ? static_cast<float>(random() % input.classes) : normal(random);
    });
  }
  return batch;
}

Tensors ZerosFor(std::span<const graph::ValueInfo> states, int64_t rows) {
  Tensors zeros;
  for (const graph::ValueInfo& state : states) {
    std::vector<int64_t> shape;
    shape.reserve(state.shape.size());
    for (const graph::Size& size : state.shape)
      shape.push_back(size.expression == "batch" ? rows : std::max<int64_t>(size.fixed, 0));
    zeros.push_back(
        at::zeros(shape, state.dtype == formats::DType::kInt64 ? at::kLong : at::kFloat));
  }
  return zeros;
}

int64_t CheckedStreamFrames(const ChunkProgram& chunks) {
  constexpr int64_t kMore = 37;
  return 2 * chunks.block + chunks.reach + kMore;
}

double RelativeError(std::span<const Tensors> expected, std::span<const Tensors> got) {
  double largest = 0;
  for (size_t output = 0; !expected.empty() && output < expected[0].size(); ++output) {
    double squares = 0, squared_errors = 0;
    for (size_t run = 0; run < expected.size(); ++run) {
      const at::Tensor &wanted = expected[run][output], &given = got[run][output];
      if (wanted.sizes() != given.sizes()) return INFINITY;
      if (!wanted.is_floating_point() && !wanted.equal(given)) return INFINITY;
      // A user's module may leave anything in the padding.
      const at::Tensor counts = wanted.abs().lt(kMaskValue);
      const at::Tensor values = wanted.masked_select(counts).to(at::kDouble);
      squares += values.square().sum().item<double>();
      squared_errors += given.masked_select(counts).sub(values).square().sum().item<double>();
    }
    if (std::isnan(squared_errors)) return INFINITY;
    if (squared_errors > 0) largest = std::max(largest, std::sqrt(squared_errors / squares));
  }
  return largest;
}

absl::StatusOr<double> Difference(const ModelOutput& expected, const ModelOutput& got,
                                  std::optional<double> tolerance) {
  if (got.lengths != expected.lengths || got.logits.sizes() != expected.logits.sizes()) {
    return Invalid("its outputs have other lengths than the checkpoint's");
  }
  double difference = 0, magnitude = 1;
  for (int64_t row = 0; row < std::ssize(got.lengths); ++row) {
    if (got.lengths[row] == 0) continue;
    const at::Tensor wanted = expected.logits[row].narrow(0, 0, got.lengths[row]);
    const at::Tensor given = got.logits[row].narrow(0, 0, got.lengths[row]);
    if (wanted.isnan().any().item<bool>()) return Invalid("the checkpoint's own output is NaN");
    const at::Tensor gaps = wanted.sub(given).abs().masked_fill(wanted.eq(given), 0);
    difference = std::max(difference, gaps.nan_to_num(INFINITY).max().item<double>());
    const at::Tensor sizes = wanted.abs();
    magnitude =
        std::max(magnitude, sizes.masked_fill(sizes.gt(kMaskValue), 0).max().item<double>());
  }
  const double allowed = tolerance.value_or(kRelativeTolerance * magnitude);
  if (difference <= allowed) return difference;
  return Invalid("it differs from the checkpoint by ", difference, ", and `tolerance` is ",
                 allowed);
}

}  // namespace cairn::train

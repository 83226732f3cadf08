#include "worker/toolkit/data/features/spec_augment.h"

#include <algorithm>

namespace cairn::data {

void Masks::Apply(std::span<float> frames, int64_t dim) const {
  const int64_t length = std::ssize(frames) / dim;
  std::vector<float> means(dim);
  for (int64_t frame = 0; frame < length; ++frame) {
    for (int64_t i = 0; i < dim; ++i) means[i] += frames[frame * dim + i];
  }
  for (float& mean : means) mean /= length;

  for (const auto [start, width] : times) {
    for (int64_t frame = start; frame < start + width; ++frame) {
      std::ranges::copy(means, &frames[frame * dim]);
    }
  }
  for (const auto [start, width] : features) {
    for (int64_t frame = 0; frame < length; ++frame) {
      std::copy_n(means.begin() + start, width, frames.begin() + frame * dim + start);
    }
  }
}

Masks SpecAugment::Draw(int64_t length, int64_t dim, Random random) const {
  const auto draw = [&](int64_t count, int64_t widest, int64_t size) {
    std::vector<Masks::Span> spans(count);
    for (Masks::Span& span : spans) {
      span.width = random.UpTo(widest);
      span.start = random.UpTo(size - span.width);
    }
    return spans;
  };
  return {draw(time_masks, std::min<int64_t>(max_time_width, max_time_fraction * length), length),
          draw(feature_masks, std::min(max_feature_width, dim), dim)};
}

}  // namespace cairn::data

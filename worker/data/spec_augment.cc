#include "worker/data/spec_augment.h"

#include <algorithm>
#include <vector>

namespace cairn::data {

void SpecAugment::Apply(std::span<float> frames, int64_t dim, Random random) const {
  const int64_t length = std::ssize(frames) / dim;
  std::vector<float> means(dim);
  for (int64_t frame = 0; frame < length; ++frame) {
    for (int64_t i = 0; i < dim; ++i) means[i] += frames[frame * dim + i];
  }
  for (float& mean : means) mean /= length;

  const int64_t widest = std::min<int64_t>(max_time_width, max_time_fraction * length);
  for (int64_t mask = 0; mask < time_masks; ++mask) {
    const int64_t width = random.UpTo(widest);
    const int64_t start = random.UpTo(length - width);
    for (int64_t frame = start; frame < start + width; ++frame) {
      std::ranges::copy(means, &frames[frame * dim]);
    }
  }
  for (int64_t mask = 0; mask < feature_masks; ++mask) {
    const int64_t width = random.UpTo(std::min(max_feature_width, dim));
    const int64_t start = random.UpTo(dim - width);
    for (int64_t frame = 0; frame < length; ++frame) {
      std::copy_n(means.begin() + start, width, frames.begin() + frame * dim + start);
    }
  }
}

}  // namespace cairn::data

// SpecAugment's masks (Park et al., 2019), without its time warping.
#pragma once

#include <cstdint>
#include <span>

#include "worker/data/random.h"

namespace cairn::data {

struct SpecAugment {
  int64_t time_masks = 0;
  int64_t max_time_width = 0;
  double max_time_fraction = 1;
  int64_t feature_masks = 0;
  int64_t max_feature_width = 0;

  // A masked value becomes its feature's mean over the sequence, which is neutral whether or not
  // the features are normalised.
  void Apply(std::span<float> frames, int64_t dim, Random random) const;
};

}  // namespace cairn::data

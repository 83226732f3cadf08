// SpecAugment's masks (Park et al., 2019), without its time warping.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/toolkit/data/random.h"

namespace cairn::data {

// The masks of one sequence.
struct Masks {
  struct Span {
    int64_t start = 0;
    int64_t width = 0;
  };

  std::vector<Span> times;
  std::vector<Span> features;

  // A masked value becomes its feature's mean over the sequence, which is neutral whether or not
  // the features are normalised.
  void Apply(std::span<float> frames, int64_t dim) const;
};

struct SpecAugment {
  int64_t time_masks = 0;
  int64_t max_time_width = 0;
  double max_time_fraction = 1;
  int64_t feature_masks = 0;
  int64_t max_feature_width = 0;

  Masks Draw(int64_t length, int64_t dim, Random random) const;
  void Apply(std::span<float> frames, int64_t dim, Random random) const {
    Draw(std::ssize(frames) / dim, dim, random).Apply(frames, dim);
  }
};

}  // namespace cairn::data

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>

namespace cairn::params {

struct SpecAugment {
  int64_t time_masks = 2;
  int64_t max_time_width = 20;
  double max_time_fraction = 0.2;
  int64_t feature_masks = 2;
  int64_t max_feature_width = 8;

  bool operator==(const SpecAugment&) const = default;
};

}  // namespace cairn::params

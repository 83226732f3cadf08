// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>

namespace cairn::params {

struct Pruning {
  int64_t band = 5;
  double simple_scale = 0.5;
  int64_t warmup_steps = 2000;
  double predictor_only_scale = 0.25;

  bool operator==(const Pruning&) const = default;
};

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

namespace cairn::params {

struct MovingAverage {
  double decay = 0.999;

  bool operator==(const MovingAverage&) const = default;
};

}  // namespace cairn::params

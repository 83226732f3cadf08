// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>

namespace cairn::params {

struct Predictor {
  int64_t context = 2;
  int64_t units = 256;
  double dropout = 0.0;

  bool operator==(const Predictor&) const = default;
};

}  // namespace cairn::params

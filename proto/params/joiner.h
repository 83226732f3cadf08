// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>

namespace cairn::params {

struct Joiner {
  int64_t units = 256;

  bool operator==(const Joiner&) const = default;
};

}  // namespace cairn::params

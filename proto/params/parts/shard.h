// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>

namespace cairn::params {

struct Shard {
  int64_t index{};
  int64_t count{};

  bool operator==(const Shard&) const = default;
};

}  // namespace cairn::params

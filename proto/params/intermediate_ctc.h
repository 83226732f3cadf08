// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>

namespace cairn::params {

struct IntermediateCtc {
  int64_t layer{};
  std::optional<int64_t> block;
  double scale = 0.3;

  bool operator==(const IntermediateCtc&) const = default;
};

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>

namespace cairn::params {

struct SherpaOnnx {
  std::optional<int64_t> max_labels_per_frame;

  bool operator==(const SherpaOnnx&) const = default;
};

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>

namespace cairn::params {

struct Batch {
  int64_t max_sequences = 32;
  std::optional<int64_t> max_frames;
  int64_t sort_window = 1024;

  bool operator==(const Batch&) const = default;
};

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace cairn::params {

struct Group {
  std::string match;
  std::optional<double> learning_rate_factor;
  std::optional<double> weight_decay;
  std::optional<int64_t> frozen_until;
  std::optional<bool> frozen;

  bool operator==(const Group&) const = default;
};

}  // namespace cairn::params

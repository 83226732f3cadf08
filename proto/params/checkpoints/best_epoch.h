// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cairn::params {

struct BestEpoch {
  static constexpr std::string_view kKind = "best_epoch";

  std::string model_dir;
  std::string learning_rates;
  std::string key;
  int64_t index = 0;
  bool only_saved = false;

  bool operator==(const BestEpoch&) const = default;
};

}  // namespace cairn::params

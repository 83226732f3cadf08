// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cairn::params {

struct BestCheckpoint {
  static constexpr std::string_view kKind = "best_checkpoint";

  std::string model_dir;
  std::string learning_rates;
  std::string key;
  int64_t index = 0;
  bool only_saved = false;

  bool operator==(const BestCheckpoint&) const = default;
};

}  // namespace cairn::params

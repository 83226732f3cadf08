// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::params {

struct AverageCheckpoints {
  static constexpr std::string_view kKind = "average_checkpoints";

  std::optional<std::vector<std::string>> checkpoints;
  std::optional<std::string> model_dir;
  std::optional<std::vector<int64_t>> epochs;
  std::optional<int64_t> best;
  std::optional<std::string> learning_rates;
  std::optional<std::string> key;
  bool only_saved = false;

  bool operator==(const AverageCheckpoints&) const = default;
};

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "proto/spec/variants.h"

namespace cairn::params {

struct CtcLoss {
  static constexpr std::string_view kType = "ctc";

  bool operator==(const CtcLoss&) const = default;
};

struct FullSumLoss {
  static constexpr std::string_view kType = "full_sum";

  enum class Silence { kNone, kEdges, kBetween };

  int64_t states_per_label = 1;
  double loop_probability = 0.5;
  Silence silence = Silence::kEdges;

  bool operator==(const FullSumLoss&) const = default;
};
std::string_view NameOf(FullSumLoss::Silence value);

struct CrossEntropyLoss {
  static constexpr std::string_view kType = "cross_entropy";

  std::optional<int64_t> chunk_size;
  std::optional<int64_t> chunk_step;

  bool operator==(const CrossEntropyLoss&) const = default;
};

using Loss = std::variant<CtcLoss, FullSumLoss, CrossEntropyLoss>;

}  // namespace cairn::params

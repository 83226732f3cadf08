// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <string_view>
#include <variant>

#include "proto/spec/variants.h"

namespace cairn::params {

struct AdamOptimizer {
  static constexpr std::string_view kType = "adam";

  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-08;
  double weight_decay = 0.0;

  bool operator==(const AdamOptimizer&) const = default;
};

struct AdamwOptimizer {
  static constexpr std::string_view kType = "adamw";

  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-08;
  double weight_decay = 0.01;

  bool operator==(const AdamwOptimizer&) const = default;
};

using Optimizer = std::variant<AdamOptimizer, AdamwOptimizer>;

}  // namespace cairn::params

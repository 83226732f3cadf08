// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "proto/spec/variants.h"

namespace cairn::params {

struct Group {
  std::string match;
  std::optional<double> learning_rate_factor;
  std::optional<double> weight_decay;
  std::optional<int64_t> frozen_until;
  std::optional<bool> frozen;

  bool operator==(const Group&) const = default;
};

struct AdamOptimizer {
  static constexpr std::string_view kType = "adam";

  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-08;
  double weight_decay = 0.0;
  std::vector<Group> groups;

  bool operator==(const AdamOptimizer&) const = default;
};

struct AdamwOptimizer {
  static constexpr std::string_view kType = "adamw";

  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-08;
  double weight_decay = 0.01;
  std::vector<Group> groups;

  bool operator==(const AdamwOptimizer&) const = default;
};

struct RadamOptimizer {
  static constexpr std::string_view kType = "radam";

  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-08;
  double weight_decay = 0.0;
  bool decoupled_weight_decay = false;
  std::vector<Group> groups;

  bool operator==(const RadamOptimizer&) const = default;
};

struct SgdOptimizer {
  static constexpr std::string_view kType = "sgd";

  double momentum = 0.0;
  double dampening = 0.0;
  bool nesterov = false;
  double weight_decay = 0.0;
  std::vector<Group> groups;

  bool operator==(const SgdOptimizer&) const = default;
};

struct PythonOptimizer {
  static constexpr std::string_view kType = "python";

  std::string factory;
  std::map<std::string, std::string> args;
  std::optional<std::string> folder;
  std::vector<Group> groups;

  bool operator==(const PythonOptimizer&) const = default;
};

using Optimizer =
    std::variant<AdamOptimizer, AdamwOptimizer, RadamOptimizer, SgdOptimizer, PythonOptimizer>;

}  // namespace cairn::params

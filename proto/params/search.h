// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "proto/spec/variants.h"

namespace cairn::params {

struct GreedySearch {
  static constexpr std::string_view kType = "greedy";

  std::optional<int64_t> max_labels_per_frame;
  std::optional<double> ctc_weight;
  std::optional<int64_t> max_length;

  bool operator==(const GreedySearch&) const = default;
};

struct BeamSearch {
  static constexpr std::string_view kType = "beam";

  int64_t size = 16;
  std::optional<int64_t> max_labels_per_frame;
  std::optional<double> ctc_weight;
  std::optional<int64_t> max_length;
  std::optional<double> length_exponent;

  bool operator==(const BeamSearch&) const = default;
};

using Search = std::variant<GreedySearch, BeamSearch>;

}  // namespace cairn::params

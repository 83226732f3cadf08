// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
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

struct Rescoring {
  std::string lm;
  double scale = 1.0;
  double word_bonus = 0.0;

  bool operator==(const Rescoring&) const = default;
};

struct BeamSearch {
  static constexpr std::string_view kType = "beam";

  enum class LmUnit { kWords, kLabels };

  int64_t size = 16;
  std::optional<double> threshold;
  std::optional<std::string> lexicon;
  std::optional<std::string> lm;
  std::optional<double> lm_scale;
  std::optional<LmUnit> lm_unit;
  double word_bonus = 0.0;
  std::optional<double> internal_lm_scale;
  std::optional<std::string> internal_lm;
  int64_t nbest = 10;
  std::optional<Rescoring> rescoring;
  std::optional<int64_t> max_labels_per_frame;
  std::optional<double> ctc_weight;
  std::optional<int64_t> max_length;
  std::optional<double> length_exponent;

  bool operator==(const BeamSearch&) const = default;
};
std::string_view NameOf(BeamSearch::LmUnit value);

using Search = std::variant<GreedySearch, BeamSearch>;

}  // namespace cairn::params

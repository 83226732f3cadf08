// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "proto/spec/variants.h"

namespace cairn::params {

struct IntermediateCtc {
  int64_t layer{};
  std::optional<int64_t> block;
  double scale = 0.3;

  bool operator==(const IntermediateCtc&) const = default;
};

struct CtcLoss {
  static constexpr std::string_view kType = "ctc";

  std::vector<IntermediateCtc> intermediate_ctc;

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

struct Predictor {
  int64_t context = 2;
  int64_t units = 256;
  double dropout = 0.0;

  bool operator==(const Predictor&) const = default;
};

struct Joiner {
  int64_t units = 256;

  bool operator==(const Joiner&) const = default;
};

struct Pruning {
  int64_t band = 5;
  double simple_scale = 0.5;
  int64_t warmup_steps = 2000;
  double predictor_only_scale = 0.25;

  bool operator==(const Pruning&) const = default;
};

struct TransducerLoss {
  static constexpr std::string_view kType = "transducer";

  Predictor predictor;
  Joiner joiner;
  std::optional<Pruning> pruning;
  double ctc_scale = 0.0;

  bool operator==(const TransducerLoss&) const = default;
};

struct Decoder {
  enum class Positions { kRotary, kSinusoidal };

  int64_t blocks = 6;
  int64_t heads = 4;
  int64_t expansion = 4;
  double dropout = 0.1;
  double attention_dropout = 0.0;
  Positions positions = Positions::kSinusoidal;
  std::optional<int64_t> units;

  bool operator==(const Decoder&) const = default;
};
std::string_view NameOf(Decoder::Positions value);

struct AttentionLoss {
  static constexpr std::string_view kType = "attention";

  Decoder decoder;
  double ctc_weight = 0.3;
  double label_smoothing = 0.1;
  std::vector<IntermediateCtc> intermediate_ctc;

  bool operator==(const AttentionLoss&) const = default;
};

struct LanguageModelLoss {
  static constexpr std::string_view kType = "language_model";

  bool operator==(const LanguageModelLoss&) const = default;
};

struct PythonLoss {
  static constexpr std::string_view kType = "python";

  std::string step;
  std::optional<std::string> folder;

  bool operator==(const PythonLoss&) const = default;
};

using Loss = std::variant<CtcLoss, FullSumLoss, CrossEntropyLoss, TransducerLoss, AttentionLoss,
                          LanguageModelLoss, PythonLoss>;

}  // namespace cairn::params

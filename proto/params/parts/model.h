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

struct NormalizeLayer {
  static constexpr std::string_view kType = "normalize";

  bool operator==(const NormalizeLayer&) const = default;
};

struct StackLayer {
  static constexpr std::string_view kType = "stack";

  int64_t frames{};

  bool operator==(const StackLayer&) const = default;
};

struct LinearLayer {
  static constexpr std::string_view kType = "linear";

  enum class Activation { kNone, kRelu, kGelu, kSilu, kTanh, kSigmoid };

  int64_t units{};
  Activation activation = Activation::kNone;

  bool operator==(const LinearLayer&) const = default;
};
std::string_view NameOf(LinearLayer::Activation value);

struct DropoutLayer {
  static constexpr std::string_view kType = "dropout";

  double rate{};

  bool operator==(const DropoutLayer&) const = default;
};

struct LstmLayer {
  static constexpr std::string_view kType = "lstm";

  int64_t units{};
  bool bidirectional = true;

  bool operator==(const LstmLayer&) const = default;
};

struct EmbeddingLayer {
  static constexpr std::string_view kType = "embedding";

  int64_t units{};

  bool operator==(const EmbeddingLayer&) const = default;
};

struct LayerNormLayer {
  static constexpr std::string_view kType = "layer_norm";

  bool operator==(const LayerNormLayer&) const = default;
};

struct BatchNormLayer {
  static constexpr std::string_view kType = "batch_norm";

  bool operator==(const BatchNormLayer&) const = default;
};

struct ConvSubsamplingLayer {
  static constexpr std::string_view kType = "conv_subsampling";

  int64_t units{};
  int64_t convolutions = 2;
  int64_t channels = 64;

  bool operator==(const ConvSubsamplingLayer&) const = default;
};

struct ConformerLayer {
  static constexpr std::string_view kType = "conformer";

  enum class ConvNorm { kLayer, kBatch };
  enum class Positions { kRelative, kRotary };

  int64_t blocks = 1;
  int64_t heads = 4;
  int64_t expansion = 4;
  int64_t kernel_size = 31;
  ConvNorm conv_norm = ConvNorm::kLayer;
  double dropout = 0.1;
  double attention_dropout = 0.0;
  Positions positions = Positions::kRelative;
  bool causal = false;
  std::optional<int64_t> chunk_size;
  std::optional<int64_t> left_context;

  bool operator==(const ConformerLayer&) const = default;
};
std::string_view NameOf(ConformerLayer::ConvNorm value);
std::string_view NameOf(ConformerLayer::Positions value);

struct TransformerLayer {
  static constexpr std::string_view kType = "transformer";

  enum class Positions { kRotary, kSinusoidal };

  int64_t blocks = 1;
  int64_t heads = 4;
  int64_t expansion = 4;
  double dropout = 0.1;
  double attention_dropout = 0.0;
  Positions positions = Positions::kRotary;
  bool causal = false;
  std::optional<int64_t> chunk_size;
  std::optional<int64_t> left_context;

  bool operator==(const TransformerLayer&) const = default;
};
std::string_view NameOf(TransformerLayer::Positions value);

using Layer = std::variant<NormalizeLayer, StackLayer, LinearLayer, DropoutLayer, LstmLayer,
                           EmbeddingLayer, LayerNormLayer, BatchNormLayer, ConvSubsamplingLayer,
                           ConformerLayer, TransformerLayer>;

struct Model {
  std::optional<std::vector<Layer>> layers;
  std::optional<std::string> python;
  std::map<std::string, std::string> args;
  std::optional<std::string> captured;

  bool operator==(const Model&) const = default;
};

}  // namespace cairn::params

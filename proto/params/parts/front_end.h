// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "proto/spec/variants.h"

namespace cairn::params {

struct LogMelFrontEnd {
  static constexpr std::string_view kType = "log_mel";

  enum class Normalize { kNone, kMean, kMeanVariance };
  enum class Convention { kPlain, kKaldi };

  int64_t sample_rate = 16000;
  int64_t num_mels = 80;
  double window = 0.025;
  double hop = 0.01;
  double min_frequency = 0.0;
  std::optional<double> max_frequency;
  Normalize normalize = Normalize::kNone;
  Convention convention = Convention::kPlain;

  bool operator==(const LogMelFrontEnd&) const = default;
};
std::string_view NameOf(LogMelFrontEnd::Normalize value);
std::string_view NameOf(LogMelFrontEnd::Convention value);

struct WaveformFrontEnd {
  static constexpr std::string_view kType = "waveform";

  enum class Normalize { kNone, kMean, kMeanVariance };

  int64_t sample_rate = 16000;
  Normalize normalize = Normalize::kNone;

  bool operator==(const WaveformFrontEnd&) const = default;
};
std::string_view NameOf(WaveformFrontEnd::Normalize value);

using FrontEnd = std::variant<LogMelFrontEnd, WaveformFrontEnd>;

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cairn::params {

struct Features {
  static constexpr std::string_view kKind = "features";

  enum class Normalize { kNone, kMean, kMeanVariance };
  enum class Convention { kPlain, kKaldi };

  std::string corpus;
  int64_t sample_rate = 16000;
  int64_t num_mels = 80;
  double window = 0.025;
  double hop = 0.01;
  double min_frequency = 0.0;
  std::optional<double> max_frequency;
  Normalize normalize = Normalize::kNone;
  Convention convention = Convention::kPlain;

  bool operator==(const Features&) const = default;
};
std::string_view NameOf(Features::Normalize value);
std::string_view NameOf(Features::Convention value);

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cairn::params {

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

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cairn::params {

struct Subwords {
  static constexpr std::string_view kKind = "subwords";

  enum class Type { kUnigram, kBpe };

  std::string text;
  int64_t size{};
  Type type = Type::kUnigram;

  bool operator==(const Subwords&) const = default;
};
std::string_view NameOf(Subwords::Type value);

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <string>
#include <string_view>

namespace cairn::params {

struct Score {
  static constexpr std::string_view kKind = "score";

  std::string reference;
  std::string hypotheses;

  bool operator==(const Score&) const = default;
};

}  // namespace cairn::params

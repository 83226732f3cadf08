// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace cairn::params {

struct EarlyStopping {
  int64_t patience{};
  std::optional<std::string> key;
  double min_change = 0.0;

  bool operator==(const EarlyStopping&) const = default;
};

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "proto/params/parts/transform.h"

namespace cairn::params {

struct Forward {
  static constexpr std::string_view kKind = "forward";

  std::optional<std::string> checkpoint;
  std::optional<std::string> model;
  std::optional<std::string> features;
  std::optional<std::string> corpus;
  bool trust_code = false;
  std::optional<Transform> transform;

  bool operator==(const Forward&) const = default;
};

}  // namespace cairn::params

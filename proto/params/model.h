// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/params/layer.h"

namespace cairn::params {

struct Model {
  std::optional<std::vector<Layer>> layers;
  std::optional<std::string> python;
  std::map<std::string, std::string> args;
  std::optional<std::string> captured;

  bool operator==(const Model&) const = default;
};

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace cairn::params {

struct Transform {
  std::string python;
  std::map<std::string, std::string> args;
  std::optional<std::string> folder;

  bool operator==(const Transform&) const = default;
};

}  // namespace cairn::params

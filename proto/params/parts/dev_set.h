// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>

namespace cairn::params {

struct DevSet {
  std::string name;
  std::string data;
  std::optional<std::string> alignments;

  bool operator==(const DevSet&) const = default;
};

}  // namespace cairn::params

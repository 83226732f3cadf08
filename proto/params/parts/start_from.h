// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <string>
#include <vector>

namespace cairn::params {

struct StartFrom {
  std::string checkpoint;
  std::vector<std::string> except;

  bool operator==(const StartFrom&) const = default;
};

}  // namespace cairn::params

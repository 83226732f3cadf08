// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

namespace cairn::params {

struct Point {
  double epoch{};
  double factor{};

  bool operator==(const Point&) const = default;
};

}  // namespace cairn::params

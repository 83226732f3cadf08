// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>

namespace cairn::params {

struct TrainSet {
  std::string data;
  double weight = 1.0;
  std::optional<std::string> alignments;

  bool operator==(const TrainSet&) const = default;
};

}  // namespace cairn::params

// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <string>

namespace cairn::params {

struct Rescoring {
  std::string lm;
  double scale = 1.0;
  double word_bonus = 0.0;

  bool operator==(const Rescoring&) const = default;
};

}  // namespace cairn::params

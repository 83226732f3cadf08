// Finds the BLAS library that a compiled op's matrix products are linked with.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::maker {

// Where to look for a library that has sgemm_, in this order.
struct BlasSearch {
  std::optional<std::string> named;  // If given, nothing else is tried.
  bool loaded = true;                // What this process has loaded already.
  std::vector<std::string> candidates;
  bool system = true;
};

struct Blas {
  std::string library;
  bool is_numpys = false;  // From its wheels, where sgemm has another name and 64-bit sizes.
};

// The library has an absolute path, or "" if there is none. Naming an unusable one is an error.
absl::StatusOr<Blas> FindBlas(const BlasSearch& search);

}  // namespace cairn::maker

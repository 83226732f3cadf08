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

// The library's absolute path, or "" if there is none. A named one that is unusable is an error.
absl::StatusOr<std::string> FindBlas(const BlasSearch& search);

}  // namespace cairn::maker

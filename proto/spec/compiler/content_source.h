// How the compiler learns about files. The server reads them from disk, and tests make them up.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/spec/job/recipe.h"

namespace cairn::spec {

class ContentSource {
 public:
  virtual ~ContentSource() = default;
  virtual absl::Status CheckExists(const std::string& path) = 0;
  // Fills in the digest and the stamp.
  virtual absl::Status Digest(RecipeInput& input) = 0;
  // Fills in the type, the digest, the stamp and whether it has a Python.
  virtual absl::Status Describe(RecipeEnvironment& environment) = 0;
  // The digest of a snapshot of these paths.
  virtual absl::StatusOr<std::string> DigestCode(const std::vector<std::string>& paths) = 0;
};

}  // namespace cairn::spec

// Reads a submission's inputs and code, on the thread of the call that brought it.
#pragma once

#include "proto/spec/compiler/compiler.h"
#include "server/service/store/store.h"
#include "storage/files/content.h"

namespace cairn::server {

class FileContentSource : public spec::ContentSource {
 public:
  // With `keep_code`, code is also copied into the store.
  FileContentSource(const Store& store, bool keep_code) : store_(store), keep_code_(keep_code) {}

  absl::Status CheckExists(const std::string& path) override;
  absl::Status Digest(spec::RecipeInput& input) override;
  absl::Status Describe(spec::RecipeEnvironment& environment) override;
  absl::StatusOr<std::string> DigestCode(const std::vector<std::string>& paths) override;

 private:
  absl::StatusOr<std::string> DigestCached(const Listing& listing) const;

  const Store& store_;
  const bool keep_code_;
};

}  // namespace cairn::server

// The files that make up an input's content.
#pragma once

#include "base/status.h"
#include "storage/files/content.h"
#include "storage/formats/corpora/manifest.h"

namespace cairn::formats {

inline absl::StatusOr<Listing> ListInput(const fs::path& path, bool is_manifest) {
  if (!is_manifest) return Listing::Of(path);
  CAIRN_ASSIGN_OR_RETURN(const std::vector<fs::path> listed, ListedFiles(path));
  return Listing::OfManifest(path, listed);
}

}  // namespace cairn::formats

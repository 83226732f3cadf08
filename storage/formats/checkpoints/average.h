// The mean of several checkpoints' weights.
#pragma once

#include <string>
#include <vector>

#include "storage/files/file.h"

namespace cairn::formats {

struct Average {
  fs::path file;  // The .pt or .index file.
  // A checkpoint may also hold records of its training, such as an optimiser's state. These are the
  // keys of those that were left out, because their tensors differ in number or shape between the
  // checkpoints.
  std::vector<std::string> dropped;
};

// Rewrites the description of a model that cairn's trainer stored, so that equal models give equal
// text.
using RewriteDescription = std::string (*)(const std::string& description);

// `files` are as LocateCheckpoint gives them, all torch or all TensorFlow, with the same weights.
// Writes epoch.NNN.* into `folder`, for the highest epoch among them. Every tensor is averaged,
// wherever it is kept, and one at a time. Whatever is not a tensor comes from the first file.
absl::StatusOr<Average> AverageCheckpoints(const std::vector<fs::path>& files,
                                           const fs::path& folder,
                                           RewriteDescription rewrite = nullptr);

}  // namespace cairn::formats

// The mean of several checkpoints' weights.
#pragma once

#include <vector>

#include "storage/files/file.h"

namespace cairn::formats {

// `files` are as LocateCheckpoint gives them, all torch or all TensorFlow, with the same tensors.
// Writes epoch.NNN.* into `folder`, for the highest epoch among them, and returns the .pt or .index
// file. Holds one tensor at a time. Whatever is not a weight comes from the first file.
absl::StatusOr<fs::path> AverageCheckpoints(const std::vector<fs::path>& files,
                                            const fs::path& folder);

}  // namespace cairn::formats

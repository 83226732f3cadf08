// Weights as Hugging Face publishes them: safetensors files, and shards with an index.
#pragma once

#include <optional>

#include "storage/formats/torch_checkpoint.h"

namespace cairn::formats {

// By a file's first 9 bytes, since a job's output or a download may have any name.
bool StartsLikeSafetensors(std::string_view start);
absl::StatusOr<std::unique_ptr<TorchCheckpoint>> OpenSafetensors(const fs::path& path);

// The index says which file beside it has each weight. Those may be of either format.
inline bool IsShardIndex(const fs::path& path) { return path.native().ends_with(".index.json"); }
absl::StatusOr<std::unique_ptr<TorchCheckpoint>> OpenShards(const fs::path& index);

// The file with the weights, or their index, in a folder that `save_pretrained` wrote.
std::optional<fs::path> FindPretrained(const fs::path& folder);

}  // namespace cairn::formats

// Weights as Hugging Face publishes them: safetensors files, and shards with an index. This finds
// where each tensor lies; TorchCheckpoint::Open reads them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/files/file.h"
#include "storage/formats/checkpoints/tensor.h"

namespace cairn::formats {

// Judges by a file's first 9 bytes, since a job's output or a download may have any name.
bool StartsLikeSafetensors(std::string_view start);

struct SafetensorsEntry {
  std::string name;
  TensorType type;
  int64_t offset = 0;  // Where its dense bytes start in the file.
};

// Reads the JSON header at the start of the file, and checks that each tensor lies within the file.
// The format has no checksums.
absl::StatusOr<std::vector<SafetensorsEntry>> ListSafetensors(const fs::path& path);

inline bool IsShardIndex(const fs::path& path) { return path.native().ends_with(".index.json"); }

// Gives for each weight the name of the file that has it, which is a safetensors or a torch file.
absl::StatusOr<std::map<std::string, std::string>> ReadShardIndex(const fs::path& index);

// The file with the weights, or their index, in a folder that `save_pretrained` wrote.
std::optional<fs::path> FindPretrained(const fs::path& folder);

}  // namespace cairn::formats

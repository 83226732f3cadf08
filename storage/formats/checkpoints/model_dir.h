// RETURNN's folder of checkpoints: epoch.NNN.pt for torch, epoch.NNN.index for TensorFlow.
// An epoch.NNN.safetensors serves where there is no .pt file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "storage/files/file.h"
#include "storage/formats/checkpoints/tensor.h"

namespace cairn::formats {

// What a training leaves in its working folder.
inline constexpr char kModels[] = "models";
inline constexpr char kScores[] = "learning_rates";

// The error for a training that is asked to end at an earlier epoch than it has reached.
absl::Status EpochWasNotKept(int64_t epoch);

// "epoch.007", to which ".pt", ".opt.pt" or ".index" is added.
std::string EpochStem(int64_t epoch);

// The epoch in a name like "epoch.007.pt" or "network.pretrain.007.index".
std::optional<int64_t> EpochOfFile(const fs::path& checkpoint);

// Each saved epoch's .pt, .safetensors or .index file. Two files for one epoch are an error.
absl::StatusOr<std::map<int64_t, fs::path>> SavedEpochs(const fs::path& model_dir);

// Finds the file that a user means by `checkpoint`. That may be the file itself, the path of a .pt
// or .index file without its ending, or a folder with one epoch or with a pretrained model's
// weights.
absl::StatusOr<fs::path> LocateCheckpoint(const fs::path& checkpoint);

// Opens a checkpoint of torch or TensorFlow. `file` is as LocateCheckpoint gives it.
absl::StatusOr<std::unique_ptr<TensorFile>> OpenCheckpoint(const fs::path& file);

}  // namespace cairn::formats

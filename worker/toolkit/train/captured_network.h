// The network of a user's PyTorch module. A `capture` job's output is a folder of:
//   capture.json   format, model (python and args), input_dim, input_classes, outputs, subsampling
//   training.pt2   the module in training mode, with its first weights
//   inference.pt2  in evaluation mode, without the state dict's data; every checkpoint carries it
// For a module or a step that runs live there are no graphs, and capture.json has `live`.
#pragma once

#include "worker/toolkit/train/description.h"

namespace cairn::train {

bool RunsLive(const fs::path& folder);

// Checks that the capture suits the description's features and labels, and completes the
// description. If that has built-in layers, the capture is of a Python step for them.
absl::StatusOr<graph::Network> TrainingNetwork(const fs::path& folder, Description& description);

// From the bytes of inference.pt2, which serves as both graphs.
absl::StatusOr<graph::Network> InferenceNetwork(const std::string& archive);

}  // namespace cairn::train

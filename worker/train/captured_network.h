// The network of a user's PyTorch module. A `capture` job's output is a folder of:
//   capture.json   format, model (python and args), input_dim, input_classes, outputs, subsampling
//   training.pt2   the module in training mode, with its first weights
//   inference.pt2  in evaluation mode, without the state dict's data; every checkpoint carries it
#pragma once

#include "worker/train/description.h"

namespace cairn::train {

// Checks that the capture suits the description's features and labels, and completes the
// description.
absl::StatusOr<graph::Network> TrainingNetwork(const fs::path& folder, Description& description);

// From the bytes of inference.pt2, which serves as both graphs.
absl::StatusOr<graph::Network> InferenceNetwork(const std::string& archive);

}  // namespace cairn::train

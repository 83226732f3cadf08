// The network of a user's PyTorch module. A `capture` job's output is a folder of:
//   capture.json   format, model (python and args), input_dim, input_classes, outputs, subsampling
//   training.pt2   the module in training mode, with its first weights
//   inference.pt2  in evaluation mode, without the state dict's data; every checkpoint carries it
// For a module or a step that runs live there are no graphs, and capture.json has `live`.
#pragma once

#include "storage/files/file.h"
#include "worker/graph/network.h"

namespace cairn::train {

// Reads both graphs from such a folder. `subsampling` is that of its capture.json.
absl::StatusOr<graph::Network> ReadCapturedNetwork(const fs::path& folder, int64_t subsampling);

// Reads the bytes of an inference.pt2, whose graph then serves as both of the network's.
absl::StatusOr<graph::Network> InferenceNetwork(const std::string& archive);

}  // namespace cairn::train

// Checkpoints that jobs made, under i6_core's names for them.
#pragma once

#include <string>

#include "client/lib/client.h"

namespace cairn::client {

// TensorFlow's: several files with one prefix.
struct Checkpoint {
  fs::path index_path;

  // The prefix, which TensorFlow and RETURNN take.
  fs::path ckpt_path() const { return fs::path(index_path).replace_extension(); }
  bool exists() const;
};

// PyTorch's: one file.
struct PtCheckpoint {
  fs::path path;

  bool exists() const;
};

struct ReturnnModel {
  fs::path returnn_config_file;
  fs::path model;  // The .pt file, or TensorFlow's .meta file.
  int epoch = 0;
};

// `address` is an output such as "best.checkpoint" or "train.checkpoints.3". These need the
// workspace's file system. kInvalidArgument: it is not a checkpoint of that framework.
absl::StatusOr<Checkpoint> GetCheckpoint(Client& client, const std::string& address);
absl::StatusOr<PtCheckpoint> GetPtCheckpoint(Client& client, const std::string& address);

// One epoch of a RETURNN training, also while that goes on.
absl::StatusOr<ReturnnModel> GetReturnnModel(Client& client, const std::string& job, int epoch);

}  // namespace cairn::client

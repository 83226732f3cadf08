// The `train` job's `start_from`.
#pragma once

#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

// Loads the checkpoint's weights into `model`, but for those that `except` names. If the checkpoint
// has learnt other features or other labels, the weights that depend on them must be among those.
absl::Status StartFrom(const fs::path& checkpoint, const std::vector<std::string>& except,
                       Model& model);

}  // namespace cairn::train

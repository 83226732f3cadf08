// How a training takes over the output of a `capture` job. captured_network.h lists its files.
#pragma once

#include "worker/toolkit/train/model/description.h"

namespace cairn::train {

// Whether the module or the step that was captured has to run in Python, and not as a graph.
bool RunsLive(const fs::path& folder);

// Checks that the capture suits the description's features and labels, and completes the
// description. If that has built-in layers, the capture is of a Python step for them.
absl::StatusOr<graph::Network> TrainingNetwork(const fs::path& folder, Description& description);

}  // namespace cairn::train

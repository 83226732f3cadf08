// Which of the optimiser's settings each weight has.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/params/parts/optimizer.h"
#include "worker/graph/graph.h"

namespace cairn::train {

struct WeightSettings {
  double learning_rate_factor = 1;
  std::optional<double> weight_decay;
  int64_t frozen_until = 0;  // The last update that leaves it as it is.

  bool operator==(const WeightSettings&) const = default;
};

// Gives the settings of each of the `weights` that is trainable. `model` names the model in
// messages.
absl::StatusOr<std::vector<WeightSettings>> SettingsOfWeights(
    std::span<const params::Group> groups, std::span<const graph::Weight> weights,
    std::string_view model);

}  // namespace cairn::train

// The graph of a stack of built-in layers.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "absl/status/statusor.h"
#include "worker/graph/program.h"

namespace cairn::graph {

struct NetworkShape {
  int64_t input_dim = 0;
  int64_t input_classes = 0;  // If positive, a frame's one value is an index below this.
  int64_t outputs = 0;
};

struct Network {
  // Inputs: frames [batch, time, input_dim] padded with zeros, and their int64 lengths [batch].
  // Outputs: logits [batch, time / subsampling, outputs] and their lengths, both rounded up.
  // Padding never changes a result. Both graphs have the same weights in the same order.
  Graph training;
  Graph inference;
  int64_t subsampling = 1;  // 0 if a captured module's lengths follow no such rule.
  // If it was captured: each weight's first value, or null if only a checkpoint has one.
  std::vector<Bytes> captured_weights;
  Graph portable;  // If it was not: `inference` in operators that can be exported.
};

// `layers` is the `train` kind's model.layers, with defaults filled in. Checkpoints store it, so a
// field that is added to a layer later must be read with its default as a fallback.
absl::StatusOr<Network> BuildNetwork(const nlohmann::json& layers, const NetworkShape& shape);

}  // namespace cairn::graph

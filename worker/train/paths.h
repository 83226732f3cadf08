// A topology's automata on the way to cairn's operators.
#pragma once

#include "worker/train/model.h"
#include "worker/train/topology.h"

namespace cairn::train {

// They stay on the host.
struct BatchAutomata {
  BatchAutomata(const Topology& topology, const data::Batch& batch);

  at::Tensor edges;
  at::Tensor log_weights;
  at::Tensor start_end_states;
};

// The best path that spells each sequence's labels, as an output for each frame; empty if there is
// none. `scores` are logarithms.
std::vector<std::vector<int32_t>> BestPaths(const Topology& topology, const ModelOutput& scores,
                                            const data::Batch& batch);

}  // namespace cairn::train

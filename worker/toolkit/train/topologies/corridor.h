// Viterbi's search in memory that grows with the frames plus the positions, not their product.
#pragma once

#include <span>

#include "worker/toolkit/train/topologies/path_graph.h"

namespace cairn::train {

// One sequence's logarithmic scores, [frame, output]. None is NaN.
struct PathScores {
  std::span<const float> values;
  int64_t outputs = 1;

  int64_t frames() const { return std::ssize(values) / outputs; }
  std::span<const float> at(int64_t frame) const {
    return values.subspan(frame * outputs, outputs);
  }
};

// In each frame, the positions that lie within `reach` of `middle`.
struct Corridor {
  std::span<const int32_t> middle;
  int64_t reach = 0;
};

// The position in each frame of the best path that stays in the corridor; empty if none does. At
// most `stored_cells` scores are kept for the way back, besides those of some whole frames.
std::vector<int32_t> BestPathWithin(const PathGraph& graph, const PathScores& scores,
                                    const Corridor& corridor, int64_t stored_cells = 1 << 21);

}  // namespace cairn::train

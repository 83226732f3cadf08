// The best path for a transcript of any length.
#pragma once

#include <optional>

#include "worker/toolkit/train/topologies/corridor.h"

namespace cairn::train {

struct PathLimits {
  // Up to so many frames times positions, every path is tried. That takes a few seconds.
  int64_t exact_cells = int64_t{1} << 31;
  // How far the first corridor reaches to either side, in positions.
  int64_t first_reach = 4096;
};

struct FoundPath {
  std::vector<int32_t> positions;  // For each frame. Empty if there is no path at all.
  // This is set if not every path was tried. No better path then stays within so many positions of
  // the one that was found.
  std::optional<int64_t> best_within;
};

// Above `exact_cells`, it searches only a corridor of positions around a guess. It widens the
// corridor until the best path keeps well clear of the walls, and until the corridor is wider than
// any passage where speech and transcript disagree.
FoundPath FindBestPath(const PathGraph& graph, const PathScores& scores,
                       const PathLimits& limits = {});

}  // namespace cairn::train

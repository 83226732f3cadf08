// The best path for a transcript of any length.
#pragma once

#include <optional>

#include "worker/toolkit/train/long_audio/corridor.h"

namespace cairn::train {

struct PathLimits {
  // Up to so many frames times positions, every path is tried. That takes a few seconds.
  int64_t exact_cells = int64_t{1} << 31;
  int64_t first_reach = 4096;
};

struct FoundPath {
  std::vector<int32_t> positions;  // For each frame. Empty if there is no path at all.
  // Set unless every path was tried. Then none is better that stays within so many positions of it.
  std::optional<int64_t> best_within;
};

// Past the limit it searches a corridor, and widens that until the best path keeps well clear of
// its walls, and it is wider than any passage where speech and transcript disagree.
FoundPath FindBestPath(const PathGraph& graph, const PathScores& scores,
                       const PathLimits& limits = {});

}  // namespace cairn::train

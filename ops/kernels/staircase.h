// Automata that walk through the classes 0 to n - 1 in order, and may skip some.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/kernels/automata.h"

namespace cairn::ops {

// How far one edge may advance. 0 means no limit.
struct Staircase {
  int32_t length = 0;
  bool with_loop = false;
  int32_t max_skip = 0;
  int32_t start_max_skip = 0;  // From the first state.
  int32_t end_max_skip = 0;    // From the states within that reach of the end.
};

// Throws std::invalid_argument for a length below 1, a negative limit, or too many edges.
OwnedEdgeList BuildStaircases(const std::vector<Staircase>& staircases);

}  // namespace cairn::ops

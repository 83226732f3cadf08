// Stands in for CUDA's header.
#pragma once

#include "cuda_runtime.h"

namespace cooperative_groups {

struct grid_group {
  void sync() const { EmulatedGridSync(); }
};
inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups

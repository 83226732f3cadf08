// The paths through a model's outputs that spell one transcript.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace cairn::train {

// A path is at one position in each frame, and then stays there or takes a step. Weights are
// natural logarithms.
struct PathGraph {
  // A filler is CTC's blank or an HMM's silence.
  static constexpr int32_t kFiller = -1;
  static constexpr float kImpossible = -std::numeric_limits<float>::infinity();

  struct Position {
    int32_t output = 0;
    int32_t unit = kFiller;  // Which label or word of the transcript it is a part of.
    float start_weight = kImpossible;
    bool is_final = false;
  };

  struct Step {
    int32_t from = 0;  // Below `to`.
    int32_t to = 0;
    float weight = 0;
  };

  std::vector<Position> positions;
  std::vector<Step> steps;  // Ordered by `to`.
  float loop_weight = 0;
  int64_t usual_states = 0;  // The positions of the likeliest pronunciations, without fillers.
};

}  // namespace cairn::train

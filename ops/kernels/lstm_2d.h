// The two-dimensional LSTM over a grid of target steps u and source steps s.
#pragma once

#include <cstdint>

namespace cairn::ops {

enum class Pooling { kLast, kMax, kAverage, kWeighted };

struct Lstm2dProblem {
  int64_t source_steps = 0;
  int64_t target_steps = 0;
  int64_t batch = 0;
  int64_t source_size = 0;
  int64_t target_size = 0;
  int64_t hidden = 0;
  const float* source = nullptr;       // (source_steps, batch, source_size)
  const float* target = nullptr;       // (target_steps, batch, target_size)
  const float* source_mask = nullptr;  // (source_steps, batch); its sum is a sequence's length.
  // The five blocks of columns are input, forget, mix, output and candidate.
  const float* input_weights = nullptr;       // (source_size + target_size, 5 * hidden)
  const float* horizontal_weights = nullptr;  // (hidden, 5 * hidden), from s - 1
  const float* vertical_weights = nullptr;    // (hidden, 5 * hidden), from u - 1
  const float* attention_weights = nullptr;   // (target_size, hidden), for kWeighted
  // The row u = -1, or null for zeros.
  const float* previous_state = nullptr;   // (source_steps, batch, 5 * hidden)
  const float* previous_output = nullptr;  // (source_steps, batch, hidden)
  Pooling pooling = Pooling::kLast;
  // Otherwise, as in RETURNN, the zeros at padded points take part in kMax and kWeighted, and the
  // state holds gates for those points.
  bool mask_padding = false;

  constexpr int64_t Point(int64_t u, int64_t s, int64_t b) const {
    return (u * source_steps + s) * batch + b;
  }
};

struct Lstm2dResults {
  float* pooled = nullptr;      // (target_steps, batch, hidden)
  float* grid = nullptr;        // (target_steps, source_steps, batch, hidden)
  float* state = nullptr;       // Like grid, five times as wide: the four gates, then the cell.
  float* candidates = nullptr;  // Like grid. Null if no backward pass will follow.
};

struct Lstm2dGradients {
  // Given.
  const float* pooled = nullptr;
  const float* grid = nullptr;
  // Overwritten unless null.
  float* source = nullptr;
  float* target = nullptr;
  float* input_weights = nullptr;
  float* horizontal_weights = nullptr;
  float* vertical_weights = nullptr;
  float* attention_weights = nullptr;
};

}  // namespace cairn::ops

// One-dimensional LSTMs: every cell and layer is a setting of LstmProblem. Masked frames cost
// nothing and are never read. Results are the same, bit for bit, for any number of threads.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/kernels/block_sparse.h"
#include "ops/kernels/matrix_view.h"

namespace cairn::ops {

// Which quarter of the pre-activation each gate is.
struct GateOrder {
  int input;
  int forget;
  int candidate;
  int output;
};
inline constexpr GateOrder kTorchGates = {.input = 0, .forget = 1, .candidate = 2, .output = 3};
inline constexpr GateOrder kReturnnGates = {.input = 1, .forget = 2, .candidate = 0, .output = 3};

// Null stands for zeros in what is read, and for "not wanted" in what is written.
struct LstmDirection {
  ConstMatrix input_weights;      // (input_size, 4 * hidden), if the problem projects its input.
  ConstMatrix recurrent_weights;  // (hidden, 4 * hidden), unless sparse_weights is set.
  std::optional<BlockSparseMatrix> sparse_weights;
  const float* bias = nullptr;         // (4 * hidden), if the problem projects its input.
  const float* second_bias = nullptr;  // nn.LSTM has two, which are added.
  const float* initial_c = nullptr;    // (batch, hidden)
  const float* initial_h = nullptr;
  // Visits start, start + step, ..., counting from the last frame if step is negative.
  int64_t start = 0;
  int64_t step = 1;

  constexpr int64_t VisitCount(int64_t frames) const {
    return frames > start ? (frames - start - 1) / (step < 0 ? -step : step) + 1 : 0;
  }
  constexpr int64_t VisitedFrame(int64_t frames, int64_t visit) const {
    return (step < 0 ? frames - 1 - start : start) + visit * step;
  }
};

struct LstmProblem {
  int64_t frames = 0;
  int64_t batch = 0;
  int64_t input_size = 0;
  int64_t hidden = 0;
  const float* input = nullptr;  // (frames, batch, input_size)
  const float* mask = nullptr;   // (frames, batch); 0 marks a frame to leave out.
  bool projects_input = true;    // Otherwise the input is the pre-activation itself.
  GateOrder gates = kTorchGates;
  float forget_bias = 0;
  bool masked_frame_clears_h = false;
  bool low_memory = false;  // Keep only the cells, and compute the gates again going backward.
  std::vector<LstmDirection> directions;

  int64_t output_size() const { return std::ssize(directions) * hidden; }
  // The floats that the forward pass keeps for the backward pass.
  int64_t saved_per_direction() const { return frames * batch * hidden * (low_memory ? 1 : 5); }
  int64_t saved_size() const { return std::ssize(directions) * saved_per_direction(); }
};

struct LstmResults {
  float* output = nullptr;   // (frames, batch, directions * hidden); zero where not visited.
  float* final_c = nullptr;  // (directions, batch, hidden)
  float* final_h = nullptr;
  float* saved = nullptr;  // Null if no backward pass will follow.
};

struct LstmDirectionGradients {
  Matrix input_weights;  // Dense, or a dense matrix transposed.
  Matrix recurrent_weights;
  float* sparse_blocks = nullptr;
  float* bias = nullptr;
  float* second_bias = nullptr;
  float* initial_c = nullptr;
  float* initial_h = nullptr;
};

struct LstmGradients {
  // Given, shaped like the results.
  const float* output = nullptr;
  const float* final_c = nullptr;
  const float* final_h = nullptr;
  // Overwritten.
  float* input = nullptr;
  std::vector<LstmDirectionGradients> directions;
};

void LstmForward(const LstmProblem& problem, const LstmResults& results);

// Reads results.output and results.saved, and leaves them as they are.
void LstmBackward(const LstmProblem& problem, const LstmResults& results,
                  const LstmGradients& gradients);

}  // namespace cairn::ops

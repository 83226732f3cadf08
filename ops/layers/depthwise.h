// The middle of a Conformer's convolution module on the CPU: a gated linear unit, zeros on the
// padding, and a convolution over time of each channel by itself. Channels come last.
#pragma once

#include <cstdint>

namespace cairn::ops {

struct DepthwiseProblem {
  int64_t batch = 0;
  int64_t frames = 0;
  int64_t channels = 0;
  int64_t taps = 0;                  // Odd.
  const float* x = nullptr;          // (batch, frames, 2 * channels): the values, then their gates.
  const int64_t* lengths = nullptr;  // (batch)
  const float* weights = nullptr;    // (taps, channels)
  bool is_causal = false;  // Whether the last tap meets the frame itself, and not the middle one.
};

// Writes result (batch, frames, channels), which is zero on the padding.
void DepthwiseForward(const DepthwiseProblem& problem, const float* bias, float* result);

// Each sequence gets its own (taps + 1, channels) of grad_weights, whose last row is the bias's.
void DepthwiseBackward(const DepthwiseProblem& problem, const float* grad_result, float* grad_x,
                       float* grad_weights);

}  // namespace cairn::ops

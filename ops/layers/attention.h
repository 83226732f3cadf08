// Self-attention with Transformer-XL's relative positions on the CPU. Padding costs nothing.
#pragma once

#include <cstdint>

namespace cairn::ops {

struct AttentionWindow {
  int64_t chunk = 0;          // If positive, a query sees no key after its own chunk of so many.
  int64_t left_context = -1;  // Unless negative, it sees at most so many before that chunk.
};

struct AttentionProblem {
  int64_t batch = 0;
  int64_t frames = 0;
  int64_t heads = 0;
  int64_t dim = 0;                   // Of all heads together.
  const float* projected = nullptr;  // (batch, frames, 3 * dim): queries, keys and values.
  const int64_t* lengths = nullptr;  // (batch)
  const float* distances = nullptr;  // (2 * frames, dim), for the distances from frames - 1 down.
  const float* content_bias = nullptr;   // (dim)
  const float* position_bias = nullptr;  // (dim)
  AttentionWindow window;                // The backward pass does not need it.
};

// Writes result (batch, frames, dim), which is zero on the padding. `weights` is null, or gets what
// the backward pass needs: (batch, heads, frames, frames).
void AttentionForward(const AttentionProblem& problem, float* result, float* weights);

// Each sequence gets its own (2 * frames + 2, dim) of `grad_shared`: the gradients of the
// distances, then of the two biases.
void AttentionBackward(const AttentionProblem& problem, const float* weights,
                       const float* grad_result, float* grad_projected, float* grad_shared);

}  // namespace cairn::ops

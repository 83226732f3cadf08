// The GPU kernels of the trainer's built-in layers. Each does in one pass over memory what would
// take PyTorch several. This header names nothing of CUDA's, so the trainer can include it.
#pragma once

#include <cstdint>

#include "ops/layers/attention.h"

namespace cairn::ops::layers {

// A thread reads so many neighbours at once. Every row's length is a multiple of it, and every
// array begins at a multiple of 16 bytes.
inline constexpr int kVector = 8;

// Dense values in float32 or bfloat16. All arithmetic is in float32.
struct Reals {
  void* data = nullptr;
  bool is_bfloat16 = false;
};

// A mask is a hash of the seed and the place, so a backward pass can make it again. The seed is on
// the device, where a replayed graph can draw a new one.
struct Mask {
  float rate = 0;                 // Below 1.
  const int64_t* seed = nullptr;  // Null if nothing is dropped.
};

// result = residual + scale * dropout(silu(x) or x)
struct Dropout {
  int64_t count = 0;
  Reals x;  // The backward pass reads it only for the activation.
  bool applies_silu = false;
  Mask mask;
  float scale = 1;
};

struct LayerNorm {
  static constexpr int64_t kMostDim = 4096;
  static constexpr float kEpsilon = 1e-5F;

  int64_t rows = 0;
  int64_t dim = 0;
  Reals x;
  const float* weight = nullptr;
  const float* bias = nullptr;
  bool applies_silu = false;
};

// A gated linear unit, then a convolution over time of each channel by itself. Padding counts as
// zeros, and its results are zeros.
struct Depthwise {
  static constexpr int64_t kMostTaps = 95;
  static constexpr int64_t kTileFrames = 64;

  int64_t batch = 0;
  int64_t frames = 0;
  int64_t channels = 0;
  int64_t taps = 0;
  int64_t frames_before = 0;  // How many of the taps meet earlier frames.
  Reals x;                    // (batch, frames, 2 * channels): the values, then their gates.
  const int64_t* lengths = nullptr;
  const float* weights = nullptr;  // (channels, taps)

  constexpr int64_t tiles() const { return batch * ((frames + kTileFrames - 1) / kTileFrames); }
};

// What lies between the products of self-attention with relative positions. Arrays by head have
// `rows()` frames, since tensor cores want aligned rows. All have the same type.
struct Attention {
  static constexpr int64_t kMostFrames = 12288;

  int64_t batch = 0;
  int64_t frames = 0;
  int64_t heads = 0;
  int64_t size = 0;  // Of one head.
  const int64_t* lengths = nullptr;
  AttentionWindow window;

  constexpr int64_t rows() const { return (frames + kVector - 1) / kVector * kVector; }
};

// All work is queued on one stream, and nothing waits or allocates. The gradient of a weight comes
// in parts for SumParts, because atomic additions would come in any order.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual void SumParts(const float* parts, int64_t count, int64_t size, float* sums) = 0;

  // The residual may be null.
  virtual void Forward(const Dropout& problem, Reals residual, Reals result) = 0;
  virtual void Backward(const Dropout& problem, Reals grad_result, Reals grad_x) = 0;

  virtual void Forward(const LayerNorm& problem, Reals result) = 0;
  virtual int64_t PartsOf(const LayerNorm& problem) const = 0;
  // grad_parts is (PartsOf(problem), 2, dim): the weight's, then the bias's.
  virtual void Backward(const LayerNorm& problem, Reals grad_result, Reals grad_x,
                        float* grad_parts) = 0;

  virtual void Forward(const Depthwise& problem, const float* bias, Reals result) = 0;
  // grad_parts is (tiles, taps + 1, channels), whose last row is the bias's.
  virtual void Backward(const Depthwise& problem, Reals grad_result, Reals grad_x,
                        float* grad_parts) = 0;

  // From (batch, frames, 3, heads, size) to (4, heads, batch, rows, size): the queries with each of
  // the two biases (heads, size), the keys and the values. Padding becomes zeros.
  virtual void SplitHeads(const Attention& problem, Reals projected, const float* content_bias,
                          const float* position_bias, Reals by_head) = 0;
  virtual void JoinHeadGradients(const Attention& problem, Reals by_head, Reals projected) = 0;
  // Turns `scores` (heads, batch, rows, rows) into the attention's weights. `by_distance` has two
  // columns for each row, for the distances from frames - 1 down. `kept` gets the weights after
  // dropout, if there is any.
  virtual void Weigh(const Attention& problem, Reals scores, Reals by_distance, Mask mask,
                     Reals kept) = 0;
  // Turns the gradient of `kept`, which without dropout is `weights`, into that of the scores.
  virtual void WeighBackward(const Attention& problem, Reals weights, Reals kept, Reals gradient,
                             Reals grad_by_distance) = 0;
};

// `stream` is a cudaStream_t of the current GPU. The caller owns the result.
Kernels* NewKernels(void* stream);

}  // namespace cairn::ops::layers

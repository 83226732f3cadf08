// Transformer blocks (Vaswani et al., 2017) that normalise ahead of each part, and once at the end.
// Positions are rotary, or else sinusoids that are added to the input.
#pragma once

#include <vector>

#include "worker/graph/block_parts.h"
#include "worker/graph/stream.h"

namespace cairn::graph {

// What a decoder's blocks attend to besides their own input.
struct Memory {
  // For each block its keys, then its values: [batch, heads, frames, head size].
  std::vector<Value> heads;
  Value lengths;
};

// From `frames` [batch, time, frame_dim].
Memory ProjectMemory(Builder& builder, const BlockOptions& options, Value frames, int64_t frame_dim,
                     Value lengths);

// Runs the blocks on x [batch, time, dim]. Their weights are named "blocks.I." and "norm.".
// `lengths` is not read if the window is causal and has no left context. `memory` may be null.
Value Transformer(Builder& builder, const BlockOptions& options, Value x, Value lengths,
                  const Memory* memory, const AfterBlock& after_block);

// The same on a chunk of a stream.
Value TransformerChunk(Builder& builder, const BlockOptions& options, Value x, Value lengths,
                       Stream& stream);

// One more frame of causal blocks for `width` sequences of each row: x is [batch, width, dim], and
// `positions` [batch * width] counts the frames before it. `cache` holds each block's keys and
// values for those, [batch * width, heads, any, head size], at its end; it grows by one.
Value TransformerStep(Builder& builder, const BlockOptions& options, Value x, Value positions,
                      const Memory* memory, std::vector<Value>& cache);

}  // namespace cairn::graph

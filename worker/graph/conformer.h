// The Conformer block (Gulati et al., 2020), with Transformer-XL's relative positions or rotary
// ones.
#pragma once

#include "worker/graph/block_parts.h"
#include "worker/graph/stream.h"

namespace cairn::graph {

// With a limited window, the convolution reads only a frame and those before it.
struct ConformerOptions : BlockOptions {
  int64_t kernel_size = 0;
  bool batch_norm = false;
};

// On x [batch, time, dim]. Its weights are named "blocks.I.". With a `stream`, x is a chunk of it.
Value Conformer(Builder& builder, const ConformerOptions& options, Value x, Value lengths,
                Value padding, const AfterBlock& after_block, Stream* stream);

}  // namespace cairn::graph

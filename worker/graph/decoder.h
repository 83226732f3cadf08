// An attention decoder: Transformer blocks that give the next label from those before it, and from
// an encoder's frames.
#pragma once

#include "worker/graph/block_parts.h"
#include "worker/graph/network.h"

namespace cairn::graph {

// (frames [batch, time, dim], lengths, previous labels [batch, count]) gives logits [batch,
// count, outputs].
inline constexpr char kDecoder[] = "decoder";
// (frames, lengths) gives the memory: two tensors for each block, each with a row for each of the
// batch's.
inline constexpr char kDecoderMemory[] = "decoder_memory";
// (latest labels [batch, width], positions [batch * width], lengths, memory..., cache...) gives
// logits [batch, width, outputs], and the cache for the next step. See TransformerStep.
inline constexpr char kDecoderStep[] = "decoder_step";

// Adds those three functions for the network's first output. Their weights are named
// "decoder.". `options.window` must be causal.
void AddDecoder(const BlockOptions& options, int64_t outputs, Network& network);

}  // namespace cairn::graph

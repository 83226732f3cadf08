// The parts that make a transducer of an encoder.
#pragma once

#include "proto/params/parts/loss.h"
#include "worker/graph/network.h"

namespace cairn::graph {

// Their names among the network's functions. They work on the last axis, and broadcast the others.
// The predictor takes the last labels, oldest first, with blanks before a sequence's start.
inline constexpr char kPredictor[] = "predictor";
// The joiner takes encoded frames and the predictor's output, and gives logits.
inline constexpr char kJoiner[] = "joiner";
// This exists only with pruning. It takes the same two inputs and gives logits for each, whose sum
// stands in for the joiner's logits.
inline constexpr char kSimpleJoiner[] = "simple_joiner";

// The network's first output is the encoded frames. `outputs` counts the labels and the blank.
// With a CTC loss, kCtcOutput is added too.
void AddTransducer(const params::TransducerLoss& options, int64_t outputs, Network& network);

}  // namespace cairn::graph

// The parts that make a transducer of an encoder.
#pragma once

#include "proto/params/loss.h"
#include "worker/graph/network.h"

namespace cairn::graph {

// Their names among the network's functions. They work on the last axis, and broadcast the others.
// The last labels, oldest first, with the blank before a sequence's start -> predicted.
inline constexpr char kPredictor[] = "predictor";
// Encoded frames and predicted -> logits.
inline constexpr char kJoiner[] = "joiner";
// Only with pruning. The same -> logits for each of the two, whose sum stands in for the joiner's.
inline constexpr char kSimpleJoiner[] = "simple_joiner";

// The network's first output is the encoded frames. `outputs` counts the labels and the blank.
// With a CTC loss, kCtcOutput is added too.
void AddTransducer(const params::TransducerLoss& options, int64_t outputs, Network& network);

}  // namespace cairn::graph

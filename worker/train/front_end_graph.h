// The front end as a graph, which is the form that GPUs run and that ONNX models carry.
#pragma once

#include "worker/data/dataset.h"
#include "worker/graph/network.h"

namespace cairn::data {
class FrontEnd;
}  // namespace cairn::data

namespace cairn::train {

// Maps samples [batch, samples] and their int64 counts to what a model takes: frames that are
// padded with zeros, and their lengths. It computes in float64, as the CPU does.
graph::Program FrontEndProgram(const data::FrontEnd& front_end);

// Puts that ahead of a program whose first two inputs are frames and lengths. They become `samples`
// and `sample_lengths`. If the model was trained on stored features, nothing changes.
absl::StatusOr<graph::Program> WithFrontEnd(const data::InputType& input, graph::Program program);

// Lets built-in layers take a waveform [batch, samples], as frames of one value.
void TakeWaveforms(graph::Network& network);

}  // namespace cairn::train

// The front end as a graph, which is the form that GPUs run and that ONNX models carry.
#pragma once

#include "worker/graph/builder.h"
#include "worker/graph/network.h"
#include "worker/toolkit/data/dataset.h"

namespace cairn::data {
class FrontEnd;
class LogMel;
}  // namespace cairn::data

namespace cairn::train {

// Maps samples [batch, samples] and their int64 counts to what a model takes: frames that are
// padded with zeros, and their lengths. It computes in float64, as the CPU does.
graph::Program FrontEndProgram(const data::FrontEnd& front_end);

// Puts that ahead of a program whose first two inputs are frames and lengths. They become `samples`
// and `sample_lengths`. If the model was trained on stored features, nothing changes.
absl::StatusOr<graph::Program> WithFrontEnd(const data::InputType& input, graph::Program program);

// The parts that a stream's front end shares with that.
// For `places` [time] or [batch, time] in rows of these lengths: where they lie if each row is
// mirrored at its ends.
graph::Value MirroredPlaces(graph::Builder& b, graph::Value places, graph::Value lengths);
// How many frames so many samples make.
graph::Value LogMelLengths(graph::Builder& b, const data::LogMel& log_mel, graph::Value counts);
// Makes the frames of float64 samples [batch, samples], which start with the first frame's window.
// The window and the filters are added to the graph's weights, and their values to `weights`.
graph::Value LogMelFrames(graph::Builder& b, std::vector<graph::Bytes>& weights,
                          const data::LogMel& log_mel, graph::Value x);

// Lets built-in layers take a waveform [batch, samples], as frames of one value.
void TakeWaveforms(graph::Network& network);

}  // namespace cairn::train

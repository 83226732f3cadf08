// What sherpa-onnx asks of a transducer, beyond the inputs and outputs of its three files.
#pragma once

#include <string>
#include <vector>

#include "worker/graph/program.h"
#include "worker/train/description.h"

namespace cairn::train {

// What pads the frames of its batches.
inline constexpr float kSherpaPadding = -23.025851F;

// Each output's text by its number in an export. A "▁" at the start stands for a space.
std::vector<std::string> TokensOf(const Description& description);

// The arguments with which it computes the model's own features. If it cannot do that, or would
// misread a token, the error says what to change.
absl::StatusOr<Json> SherpaArguments(const Description& description);

// From the model's encoder, which must take frames. sherpa-onnx takes at most one label on a frame,
// so each encoded frame is given `labels_per_frame` times. Once the blank is the best output, it is
// also the best on the remaining copies, and so its greedy search is exactly ours.
graph::Program SherpaEncoder(graph::Program encoder, int64_t labels_per_frame);

}  // namespace cairn::train

// The networks that sherpa-onnx gives its own frames to.
#pragma once

#include "worker/toolkit/train/export/export_inputs.h"

namespace cairn::train {

// Writes and checks encoder.onnx and, if `sherpa_onnx` and `streaming` are both asked for,
// streaming_encoder.onnx. What is returned of the latter joins the job's report.
//
// A CTC model gives log probabilities, with the blank first. A transducer gives each encoded frame
// `copies` times, since sherpa-onnx takes at most one label on a frame. Once the blank is the best
// output, it is also the best on the remaining copies, and so its greedy search is exactly ours.
absl::StatusOr<Json> WriteSherpaEncoders(const ExportInputs& inputs, int64_t copies = 1);

}  // namespace cairn::train

// The files of a transducer's export, beside its encoder's.
#pragma once

#include "worker/toolkit/train/export/export_inputs.h"

namespace cairn::train {

// Writes and checks predictor.onnx, joiner.onnx and tokens.txt, and sherpa-onnx's encoders if it
// can run the model.
absl::StatusOr<ExportedFunctions> ExportTransducer(const ExportInputs& inputs);

}  // namespace cairn::train

// The ONNX files that let a search ask a decoder or a language model for one label at a time.
#pragma once

#include "worker/toolkit/train/export/export_inputs.h"

namespace cairn::train {

// Each writes and checks a file for each of the network's functions.
absl::StatusOr<ExportedFunctions> ExportDecoder(const ExportInputs& inputs);
absl::StatusOr<ExportedFunctions> ExportLabelStep(const ExportInputs& inputs);

}  // namespace cairn::train

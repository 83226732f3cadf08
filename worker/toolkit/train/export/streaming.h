// Writes streaming.onnx, and runs it chunk by chunk against the checkpoint on whole utterances.
#pragma once

#include "worker/export/export.h"
#include "worker/toolkit/train/export/export_inputs.h"

namespace cairn::train {

// `whole` is how the model for whole utterances was written. The result is for the job's report.
absl::StatusOr<Json> ExportStreaming(const ExportInputs& inputs, const exporter::Options& whole);

}  // namespace cairn::train

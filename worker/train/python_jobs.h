// The parts of jobs that only Python can do. RunCapture is here too.
#pragma once

#include "worker/job/job.h"

namespace cairn::train {

// Writes model.onnx from a Python module or a RETURNN config, and gives the report.
absl::StatusOr<job::Json> ExportInPython(const job::Job& job);

}  // namespace cairn::train

// The parameter `weights` for a `train` job's checkpoint: smaller weights, and what they cost.
#pragma once

#include "worker/toolkit/job/job.h"
#include "worker/toolkit/train/export/export_inputs.h"

namespace cairn::train {

// Shrinks all of the export's files, of which `model_file` is the one for `recognize`. Fails if
// that loses more words, or changes the outputs more, than the job allows. The result is for the
// job's report.
absl::StatusOr<Json> ShrinkExport(job::Job& job, const ExportInputs& inputs,
                                  const std::string& model_file);

}  // namespace cairn::train

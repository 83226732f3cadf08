// The built-in jobs that run a model. Their parameters are declared in proto/spec.
#pragma once

#include "worker/toolkit/job/job.h"

namespace cairn::train {

absl::Status RunTrain(job::Job& job);
absl::Status RunCapture(job::Job& job);
absl::Status RunOnnxExport(job::Job& job);
absl::Status RunRecognize(job::Job& job);
absl::Status RunAlign(job::Job& job);
absl::Status RunForward(job::Job& job);
absl::Status RunPerplexity(job::Job& job);

}  // namespace cairn::train

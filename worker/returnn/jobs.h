// The jobs that run RETURNN itself. Their parameters are declared in proto/spec.
#pragma once

#include "worker/job/job.h"

namespace cairn::returnn {

absl::Status RunTraining(job::Job& job);
absl::Status RunTrainingFromFile(job::Job& job);
absl::Status RunCompileGraph(job::Job& job);

}  // namespace cairn::returnn

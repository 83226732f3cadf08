// The jobs that run RETURNN itself. Their parameters are declared in proto/spec.
#pragma once

#include "proto/params/ops/compile_native_op.h"
#include "worker/toolkit/job/job.h"

namespace cairn::returnn {

absl::Status RunTraining(job::Job& job);
absl::Status RunTrainingFromFile(job::Job& job);
absl::Status RunForward(job::Job& job);
absl::Status RunCompileGraph(job::Job& job);

// The paths of the op's library and, if it has one, its gradient's.
absl::StatusOr<std::vector<std::string>> CompileTensorFlowOp(const job::Job& job,
                                                             const params::CompileNativeOp& params);

}  // namespace cairn::returnn

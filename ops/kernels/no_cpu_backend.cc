// Takes the place of the CPU's kernels in a build for GPUs only.
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {

std::unique_ptr<Backend> NewCpuBackend() {
  Refuse("this build has only CUDA kernels; move the tensors to a GPU");
}

}  // namespace cairn::ops

// The transducer's recursion, in one launch with a block per sequence and direction. The work on
// single cells before and after it is in ops/kernels/transducer_*.h.
#include "ops/cuda/gpu.cuh"
#include "ops/kernels/portable/transducer_paths.h"

namespace cairn::ops::cuda {
namespace {

// The cells with the same t + u depend only on the diagonal before theirs.
__global__ void __launch_bounds__(kMostThreads, 1) SumDiagonals(transducer::Paths paths) {
  const int64_t b = blockIdx.x % paths.lattices.batch;
  const bool from_start = blockIdx.x >= paths.lattices.batch;
  const int64_t labels = paths.lattices.target_lengths[b];
  const int64_t diagonals = paths.lattices.logit_lengths[b] + labels;
  for (int64_t turn = 0; turn < diagonals; ++turn) {
    for (int64_t u = threadIdx.x; u <= labels; u += blockDim.x) {
      if (from_start) {
        paths.SumFromStart(b, turn - u, u);
      } else {
        paths.SumToEnd(b, diagonals - 1 - turn - u, u);
      }
    }
    __syncthreads();
  }
}

}  // namespace

void Gpu::SumTransducerPaths(const transducer::Paths& paths) {
  Launch(SumDiagonals,
         {paths.Directions() * paths.lattices.batch, ThreadsFor(paths.lattices.max_labels + 1)},
         paths);
}

}  // namespace cairn::ops::cuda

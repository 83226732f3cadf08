// The LSTM's time loop for any size, and for block-sparse weights, as persistent kernels. A block
// takes some columns of the recurrent weights, which stay in shared memory if they fit. It applies
// the gates in the same pass, and meets the other blocks once per frame.
#pragma once

#include <cooperative_groups.h>

#include "ops/cuda/block_sparse.cuh"
#include "ops/cuda/lstm_cell.cuh"

namespace cairn::ops::cuda {

// The right-hand factor of each step's product, in groups of four columns: going forward the four
// gates of one unit, going backward four units.
struct StepWeights {
  int64_t quads;
  int64_t depth;
  const float4* dense;  // (quads, depth), or null if the weights are block-sparse.
  bool on_chip;
  BlockSparseMatrix sparse;
  Matrix sparse_product;
};

inline constexpr int kStepThreads = ProductTile::kThreads;
inline constexpr int kTileSequences = kWarp / 4;

// Block k owns the quads k, k + gridDim.x, ... Each of its warps takes one quad of eight sequences
// at a time, and each lane ends up with one of those 32 results.
class StepProduct {
 public:
  __device__ StepProduct(const StepWeights& weights, int64_t batch)
      : weights_(weights),
        batch_(batch),
        own_quads_(CeilDiv(weights.quads - blockIdx.x, gridDim.x)) {
    if (!weights.on_chip) return;
    for (int64_t i = threadIdx.x; i < own_quads_ * weights.depth; i += blockDim.x) {
      SharedMemory<float4>()[i] =
          weights.dense[Quad(i / weights.depth) * weights.depth + i % weights.depth];
    }
    __syncthreads();
  }

  // Calls visit(task, b, quad, column) with whole warps; b may lie beyond the batch.
  template <typename Visit>
  __device__ void ForResults(Visit visit) const {
    const int tasks = own_quads_ * CeilDiv(batch_, kTileSequences);
    for (int task = threadIdx.x / kWarp; task < tasks; task += kStepThreads / kWarp) {
      visit(task, FirstSequence(task) + Warp::rank() / 4, Quad(task % own_quads_), threadIdx.x % 4);
    }
  }

  // Must precede Result, in all blocks, once `rows` (batch, depth) is complete.
  __device__ void Begin(const float* rows) const {
    if (weights_.dense) return;
    SparseProduct({rows, batch_, weights_.depth}, weights_.sparse, weights_.sparse_product);
    cooperative_groups::this_grid().sync();
  }

  // This lane's entry of rows * weights, which is in row b and the given column.
  __device__ float Result(const float* rows, int task, int64_t b, int64_t column) const {
    if (!weights_.dense) {
      const Matrix& product = weights_.sparse_product;
      return b < batch_ && column < product.columns ? product.Row(b)[column] : 0;
    }
    const int depth = weights_.depth;
    const int local = task % own_quads_;
    const float4* quad = weights_.on_chip ? SharedMemory<float4>() + local * depth
                                          : weights_.dense + Quad(local) * depth;
    const int64_t first = FirstSequence(task);
    float sums[kWarp] = {};
    for (int k = Warp::rank(); k < depth; k += kWarp) {
      const float4 w = quad[k];
#pragma unroll
      for (int i = 0; i < kTileSequences; ++i) {
        const float x = first + i < batch_ ? rows[(first + i) * depth + k] : 0;
        sums[4 * i] += x * w.x;
        sums[4 * i + 1] += x * w.y;
        sums[4 * i + 2] += x * w.z;
        sums[4 * i + 3] += x * w.w;
      }
    }
    return Fold<kWarp / 2>(sums);
  }

 private:
  // Sums over the warp and leaves sum i in lane i. Each round a lane hands half of its sums to its
  // partner, so 32 sums take 31 shuffles and not 160.
  template <int kHalf>
  __device__ static float Fold(float (&sums)[kWarp]) {
    const bool upper = threadIdx.x & kHalf;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float low = sums[i];
      const float high = sums[i + kHalf];
      sums[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kHalf);
    }
    if constexpr (kHalf > 1) Fold<kHalf / 2>(sums);
    return sums[0];
  }

  __device__ int64_t Quad(int64_t local) const { return blockIdx.x + local * gridDim.x; }
  __device__ int64_t FirstSequence(int task) const { return task / own_quads_ * kTileSequences; }

  const StepWeights& weights_;
  const int64_t batch_;
  const int own_quads_;
};

// `gates` holds the input's share of the pre-activations, and receives the activations.
static __global__ void __launch_bounds__(kStepThreads, 1)
    ForwardSteps(Cell cell, StepWeights weights, Visits visits, ForwardState state) {
  const StepProduct product(weights, cell.batch);
  const int64_t size = cell.batch * cell.hidden;
  for (int64_t v = visits.begin; v < visits.end; ++v) {
    const float* h = state.h + v % 2 * size;
    float* next_h = state.h + (v + 1) % 2 * size;
    product.Begin(h);
    product.ForResults([&](int task, int64_t b, int64_t unit, int gate) {
      const bool active = b < cell.batch && cell.mask[cell.Source(v, b)] != 0;
      const int64_t entry = (((v - visits.begin) * cell.batch + b) * 4 + gate) * cell.hidden + unit;
      float value = active ? visits.gates[entry] : 0;
      value += product.Result(h, task, b, gate * cell.hidden + unit);
      if (active) visits.gates[entry] = value = cell.Activate(gate, unit, value);
      const int first_lane = Warp::rank() - gate;
      const float input = __shfl_sync(kAllLanes, value, first_lane + cell.order.input);
      const float forget = __shfl_sync(kAllLanes, value, first_lane + cell.order.forget);
      const float candidate = __shfl_sync(kAllLanes, value, first_lane + cell.order.candidate);
      const float output = __shfl_sync(kAllLanes, value, first_lane + cell.order.output);
      if (gate != 0 || b >= cell.batch) return;
      const int64_t i = b * cell.hidden + unit;
      if (active) {
        state.c[i] = forget * state.c[i] + input * candidate;
        next_h[i] = state.output.Row(cell.Source(v, b))[unit] = output * tanhf(state.c[i]);
      } else {
        next_h[i] = cell.clears_h ? 0 : h[i];
      }
      if (state.saved_cells) state.saved_cells[v * size + i] = state.c[i];
    });
    cooperative_groups::this_grid().sync();
  }
}

static __global__ void __launch_bounds__(kStepThreads, 1)
    BackwardSteps(Cell cell, StepWeights weights, Visits visits, BackwardState state) {
  const StepProduct product(weights, cell.batch);
  const int64_t hidden = cell.hidden;
  const int64_t size = cell.batch * hidden;
  // The same lane owns an entry of grad_h in both halves of a step.
  for (int64_t v = visits.end - 1; v >= visits.begin; --v) {
    float* grad_gates = state.grad_gates + (v - visits.begin) * 4 * size;
    product.ForResults([&](int, int64_t b, int64_t quad, int column) {
      const int64_t unit = 4 * quad + column;
      if (b >= cell.batch || unit >= hidden) return;
      UnitBackward(cell, visits, state, v, b, unit).Finish(/*from_later_frame=*/0);
    });
    cooperative_groups::this_grid().sync();
    product.Begin(grad_gates);
    product.ForResults([&](int task, int64_t b, int64_t quad, int column) {
      const int64_t unit = 4 * quad + column;
      const float sum = product.Result(grad_gates, task, b, unit);
      if (b < cell.batch && unit < hidden) state.grad_h[b * hidden + unit] += sum;
    });
  }
}

}  // namespace cairn::ops::cuda

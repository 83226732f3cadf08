// The LSTM's fast time loop, for dense weights that fit into the card's shared memory.
//
// A block keeps the weights of all four gates of a few units. The blocks that together have all
// units are a group, which serves some tiles of 16 sequences. As many groups as fit run at once,
// also of both directions, and all meet once per frame.
//
// Going forward a block reads its tiles' whole h. Going backward it multiplies only its own gates'
// gradients, which gives a part of every unit's gradient, and in the next frame it sums the parts
// of its own units. That moves half as many bytes as reading all gates' gradients would.
#pragma once

#include <cooperative_groups.h>

#include <optional>

#include "ops/cuda/lstm_cell.cuh"

namespace cairn::ops::cuda {

inline constexpr int kTileRows = 16;
inline constexpr int kThreadRows = kTileRows / 2;
inline constexpr int kTileThreads = 256;

struct TilePlan {
  int units;       // Of a block: 4, 8 or 16.
  int blocks;      // Of a group.
  int groups;      // Of a direction.
  int directions;  // Of a launch.

  LaunchShape Shape(int64_t hidden) const {
    // Behind the weights lies a tile of h, and later in its place each thread's sums.
    const int64_t quads = std::max<int64_t>(kTileRows * hidden / 4, kTileThreads * kThreadRows);
    return {int64_t{blocks} * groups * directions, kTileThreads,
            (hidden * units + quads) * int64_t{sizeof(float4)}, /*cooperative=*/true};
  }
};

// The plan with the shortest frame, by a rough count of cycles. There is none if nothing fits.
inline std::optional<TilePlan> PlanTiles(const Gpu& gpu, int64_t batch, int64_t hidden,
                                         int directions) {
  constexpr int64_t kBarrierCycles = 2000, kTileCycles = 1500;
  std::optional<TilePlan> best;
  int64_t least = INT64_MAX;
  for (int together = directions; together > 0 && hidden % 4 == 0; --together) {
    for (const int units : {16, 8, 4}) {
      const int64_t tiles = CeilDiv(batch, kTileRows), blocks = CeilDiv(hidden, units);
      const int64_t groups = std::min(tiles, gpu.multiprocessors() / (blocks * together));
      const TilePlan plan{units, static_cast<int>(blocks), static_cast<int>(groups), together};
      if (groups == 0 || !gpu.FitsOnChip(plan.Shape(hidden).shared_bytes)) continue;
      const int64_t tile_cycles = kTileCycles + hidden * (8 + 3 * units) / 4;
      const int64_t cycles =
          directions / together * (kBarrierCycles + CeilDiv(tiles, groups) * tile_cycles);
      if (cycles >= least) continue;
      least = cycles;
      best = plan;
    }
  }
  return best;
}

template <typename State>
struct TileWork {
  struct Direction {
    Cell cell;
    ConstMatrix weights;
    Visits visits;
    State state;
    float* parts;  // Going backward: (2, blocks of a group, batch, hidden), by the visit's parity.
  };

  TilePlan plan;
  Direction directions[2];

  __device__ const Direction& own() const {
    return directions[blockIdx.x / (plan.blocks * plan.groups)];
  }
  __device__ int block() const { return blockIdx.x % plan.blocks; }
  __device__ int first_row() const { return blockIdx.x / plan.blocks % plan.groups * kTileRows; }
};

__device__ inline void AddScaled(float factor, float4 values, float4& sum) {
  sum = {sum.x + factor * values.x, sum.y + factor * values.y, sum.z + factor * values.z,
         sum.w + factor * values.w};
}

// Eight rows of x (rows, 4 * quads) times four columns of w (4 * quads, 4 * w_stride), over every
// `step`th four of the depth from `first` on. Twelve reads serve 128 products.
__device__ inline void MultiplyRows(const float4* x, int quads, const float4* w, int w_stride,
                                    int first, int step, float4 (&sums)[kThreadRows]) {
#pragma unroll 2
  for (int quad = first; quad < quads; quad += step) {
    float4 weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) weights[i] = w[(4 * quad + i) * w_stride];
#pragma unroll
    for (int row = 0; row < kThreadRows; ++row) {
      const float4 factors = x[row * quads + quad];
      AddScaled(factors.x, weights[0], sums[row]);
      AddScaled(factors.y, weights[1], sums[row]);
      AddScaled(factors.z, weights[2], sums[row]);
      AddScaled(factors.w, weights[3], sums[row]);
    }
  }
}

// Copies this block's weights to shared memory, with these strides for the depth and for its
// columns, which are the four gates of one unit after another.
template <typename State>
__device__ void KeepWeights(const TileWork<State>& work, int depth_stride, int column_stride) {
  const auto& own = work.own();
  const int hidden = own.cell.hidden, columns = 4 * work.plan.units;
#pragma unroll 8
  for (int i = threadIdx.x; i < hidden * columns; i += kTileThreads) {
    const int k = i % hidden, column = i / hidden;
    const int unit = work.block() * work.plan.units + column / 4;
    const int64_t source = (own.cell.Gate(column % 4) * hidden + unit) * own.weights.column_stride;
    SharedMemory<float>()[k * depth_stride + column * column_stride] =
        unit < hidden ? own.weights.Row(k)[source] : 0;
  }
}

// `gates` holds the input's share of the pre-activations, and receives the activations.
static __global__ void __launch_bounds__(kTileThreads, 1)
    ForwardTiles(const __grid_constant__ TileWork<ForwardState> work) {
  const Cell& cell = work.own().cell;
  const Visits& visits = work.own().visits;
  const ForwardState& state = work.own().state;
  const int units = work.plan.units, hidden = cell.hidden, quads = hidden / 4;
  const int64_t size = cell.batch * hidden;
  KeepWeights(work, 4 * units, 1);
  const float4* weights = SharedMemory<float4>();
  float4* tile = SharedMemory<float4>() + hidden * units;
  // In the product a thread has one unit, half of the rows and a slice of the depth. Afterwards the
  // first threads each have one unit of one row.
  const int local = threadIdx.x % units, row = threadIdx.x / units;
  const int half = row % 2, slice = row / 2, slices = kTileThreads / units / 2;
  const int unit = work.block() * units + local;
  for (int64_t v = visits.begin; v < visits.end; ++v) {
    const float* h = state.h + v % 2 * size;
    for (int64_t first = work.first_row(); first < cell.batch;
         first += work.plan.groups * kTileRows) {
      const int64_t b = first + row, i = b * hidden + unit;
      const bool owns = row < kTileRows && b < cell.batch && unit < hidden;
      const int64_t first_gate = ((v - visits.begin) * cell.batch + b) * 4 * hidden + unit;
      float mask = 0, c = 0, next_h = 0, gates[4] = {};
      if (owns) {
        mask = cell.mask[cell.Source(v, b)];
        c = state.c[i];
        next_h = cell.clears_h ? 0 : h[i];
#pragma unroll
        for (int g = 0; g < 4; ++g) gates[g] = visits.gates[first_gate + cell.Gate(g) * hidden];
      }
      const float4* rows = reinterpret_cast<const float4*>(h) + first * quads;
      const int real = (cell.batch - first < kTileRows ? cell.batch - first : kTileRows) * quads;
      __syncthreads();
#pragma unroll 8
      for (int j = threadIdx.x; j < kTileRows * quads; j += kTileThreads)
        tile[j] = j < real ? rows[j] : float4{};
      if (!__syncthreads_and(mask == 0)) {
        float4 sums[kThreadRows] = {};
        MultiplyRows(tile + half * kThreadRows * quads, quads, weights + local, units, slice,
                     slices, sums);
        __syncthreads();
#pragma unroll
        for (int r = 0; r < kThreadRows; ++r)
          tile[(row * kThreadRows + r) * units + local] = sums[r];
        __syncthreads();
      }
      if (!owns) continue;
      if (mask != 0) {
        float4 sum{gates[0], gates[1], gates[2], gates[3]};
#pragma unroll 8
        for (int s = 0; s < slices; ++s)
          AddScaled(1, tile[s * kTileRows * units + threadIdx.x], sum);
        const float sums[4] = {sum.x, sum.y, sum.z, sum.w};
#pragma unroll
        for (int g = 0; g < 4; ++g) gates[g] = cell.Activate(cell.Gate(g), unit, sums[g]);
#pragma unroll
        for (int g = 0; g < 4; ++g) visits.gates[first_gate + cell.Gate(g) * hidden] = gates[g];
        state.c[i] = c = gates[1] * c + gates[0] * gates[2];
        state.output.Row(cell.Source(v, b))[unit] = next_h = gates[3] * tanhf(c);
      }
      state.h[(v + 1) % 2 * size + i] = next_h;
      if (state.saved_cells) state.saved_cells[v * size + i] = c;
    }
    cooperative_groups::this_grid().sync();
  }
}

static __global__ void __launch_bounds__(kTileThreads, 1)
    BackwardTiles(const __grid_constant__ TileWork<BackwardState> work) {
  const Cell& cell = work.own().cell;
  const Visits& visits = work.own().visits;
  const BackwardState& state = work.own().state;
  const int units = work.plan.units, blocks = work.plan.blocks;
  const int hidden = cell.hidden, quads = hidden / 4;
  const int64_t size = cell.batch * hidden;
  KeepWeights(work, 1, hidden);
  const float4* weights = SharedMemory<float4>();
  float4* tile = SharedMemory<float4>() + hidden * units;
  // Each unit of each row has some neighbouring threads, which share the summing of its parts.
  const int helpers = kTileThreads / (kTileRows * units), helper = threadIdx.x % helpers;
  const int place = threadIdx.x / helpers, unit = work.block() * units + place % units;
  const auto parts_of = [&](int64_t v) { return work.own().parts + v % 2 * blocks * size; };
  // A tile that is all masked writes no parts, so those of a masked frame do not count.
  const auto sum_parts = [&](int64_t v, int64_t b, bool exists) {
    float sum = 0;
    if (exists && v < visits.end) {
      const float mask = cell.mask[cell.Source(v, b)];
      const float* parts = parts_of(v) + b * hidden + unit;
#pragma unroll 16
      for (int block = helper; block < blocks; block += helpers) sum += parts[block * size];
      if (mask == 0) sum = 0;
    }
    for (int step = 1; step < helpers; step *= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
    return sum;
  };
  const auto for_tiles = [&](auto visit) {
    for (int64_t first = work.first_row(); first < cell.batch;
         first += work.plan.groups * kTileRows)
      visit(first, first + place / units, first + place / units < cell.batch && unit < hidden);
  };
  for (int64_t v = visits.end - 1; v >= visits.begin; --v) {
    for_tiles([&](int64_t first, int64_t b, bool exists) {
      // A thread without a unit reads one that exists, and does nothing with it.
      const UnitBackward own(cell, visits, state, v, exists ? b : first,
                             exists ? unit : work.block() * units);
      const float from_later_frame = sum_parts(v + 1, b, exists);
      __syncthreads();
      if (helper == 0) tile[place] = exists ? own.Finish(from_later_frame) : float4{};
      if (__syncthreads_and(!own.is_active())) return;
      float4* parts = reinterpret_cast<float4*>(parts_of(v) + work.block() * size) + first * quads;
      for (int task = threadIdx.x; task < 2 * quads; task += kTileThreads) {
        const int row = task < quads ? 0 : kThreadRows, quad = task < quads ? task : task - quads;
        float4 sums[kThreadRows] = {};
        MultiplyRows(tile + row * units, units, weights + quad, quads, 0, 1, sums);
#pragma unroll
        for (int r = 0; r < kThreadRows; ++r) {
          if (first + row + r < cell.batch) parts[(row + r) * quads + quad] = sums[r];
        }
      }
    });
    cooperative_groups::this_grid().sync();
  }
  for_tiles([&](int64_t, int64_t b, bool exists) {
    const float sum = sum_parts(visits.begin, b, exists);
    if (exists && helper == 0) state.grad_h[b * hidden + unit] += sum;
  });
}

}  // namespace cairn::ops::cuda

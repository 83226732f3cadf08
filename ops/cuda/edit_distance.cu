#include "ops/cuda/gpu.cuh"

namespace cairn::ops::cuda {
namespace {

// A warp fills the table in strips of 32 columns. Each lane runs one row behind its left
// neighbour, and takes that neighbour's cell by a shuffle. `border` carries a strip's last column.
__device__ void FillLastRow(const int32_t* a, int n, const int32_t* b, int m, int32_t* border,
                            int32_t* row) {
  const int lane = Warp::rank();
  if (lane == 0) row[0] = n;
  for (int first = 0; first < m; first += kWarp) {
    const int j = first + lane;
    const int32_t symbol = j < m ? b[j] : 0;
    int32_t cell = j + 1;
    int32_t diagonal = j;
    for (int i = -lane; i < n + kWarp - 1 - lane; ++i) {
      int32_t left = __shfl_up_sync(kAllLanes, cell, 1);
      if (i < 0 || i >= n) continue;
      if (lane == 0) left = first == 0 ? i + 1 : border[i];
      cell = std::min(std::min(cell, left) + 1, diagonal + (a[i] != symbol));
      diagonal = left;
      if (lane == kWarp - 1 && j + 1 < m) border[i] = cell;
    }
    if (j < m) row[j + 1] = cell;
    __syncwarp();
  }
  __syncwarp();
}

}  // namespace

void EditDistances(Gpu& gpu, const EditPairs& pairs, EditResult kind, int32_t* results) {
  const int64_t row_size = pairs.b.width + 1;
  int32_t* rows =
      kind == EditResult::kRow ? results : gpu.memory().Scratch<int32_t>(pairs.batch * row_size);
  const int64_t border_size = pairs.b.width > kWarp ? pairs.a.width : 0;
  int32_t* borders = gpu.memory().Scratch<int32_t>(pairs.batch * border_size);
  gpu.ForRows(pairs.batch, 0, [=] __device__(int64_t i, Warp warp) {
    const int m = pairs.b.lengths[i];
    int32_t* row = rows + i * row_size;
    FillLastRow(pairs.a.symbols + i * pairs.a.width, pairs.a.lengths[i],
                pairs.b.symbols + i * pairs.b.width, m, borders + i * border_size, row);
    for (int64_t j = m + 1 + warp.rank(); j < row_size; j += kWarp) row[j] = row[m];
    if (kind == EditResult::kRow || warp.rank() != 0) return;
    int32_t result = row[m];
    for (int j = 0; kind == EditResult::kOptimalCompletion && j < m; ++j)
      result = std::min(result, row[j]);
    results[i] = result;
  });
}

void ReduceNextEditRows(Gpu& gpu, const EditStep& step, const EditCandidates& candidates,
                        int32_t* results) {
  const int64_t runs = CeilDiv(candidates.count, kWarp);
  gpu.ForRows(step.batch * runs, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t i = row / runs;
    const int64_t n = row % runs * kWarp + warp.rank();
    if (n >= candidates.count) return;
    const NextRowCosts costs(step, candidates, i);
    const int32_t symbol = step.symbols[i * step.symbols_stride + n];
    int64_t cost = costs.without_match;
    for (int64_t j = 0; j < step.b.lengths[i]; ++j) {
      if (step.b.symbols[i * step.b.width + j] == symbol) cost = std::min(cost, costs.Matching(j));
    }
    const bool stays = symbol == candidates.blank || (step.ended && step.ended[i]);
    results[i * candidates.count + n] = stays ? costs.unchanged : cost;
  });
}

}  // namespace cairn::ops::cuda

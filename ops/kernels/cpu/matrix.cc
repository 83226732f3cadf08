#include "ops/kernels/cpu/matrix.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/kernels/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/matrix.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

// A tile of the result stays in registers. It takes 24 where there are 32, and 12 where there are
// 16.
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
// A packed matrix is a series of row-major panels of this width; the last has only as many vectors
// as it needs.
constexpr int64_t kPanelWidth = kTileVectors * kLanes;
// Sums are split at multiples of this depth, which keeps a panel's share in the L2 cache.
constexpr int64_t kDepthBlock = 512;
constexpr int64_t kTaskRows = 16 * kTileRows;
constexpr int64_t kTaskColumns = 256;

struct Tile {
  const float* a;
  int64_t a_row_stride;
  int64_t a_column_stride;
  const float* panel;
  std::span<const int64_t> runs;  // The columns of `a` at which runs of `depth` columns begin.
  int64_t depth;
  const float* addend;
  int64_t addend_stride;
  float* c;
  int64_t c_stride;
  int64_t columns;
};

HWY_NOINLINE void StoreNarrowTile(const Tile& tile, const float* sums, int rows) {
  const Floats d;
  for (int r = 0; r < rows; ++r) {
    for (int64_t j = 0; j < tile.columns; j += kLanes) {
      const size_t count = tile.columns - j;
      auto sum = hn::Load(d, sums + r * kPanelWidth + j);
      if (tile.addend) sum = sum + hn::LoadN(d, tile.addend + r * tile.addend_stride + j, count);
      hn::StoreN(sum, d, tile.c + r * tile.c_stride + j, count);
    }
  }
}

template <int kRows, int kVectors>
void MultiplyTile(const Tile& tile) {
  const Floats d;
  hn::Vec<Floats> sums[kRows * kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = hn::Zero(d);

  const float* b = tile.panel;
  for (const int64_t run : tile.runs) {
    const float* a = tile.a + run * tile.a_column_stride;
    for (int64_t k = tile.depth; k > 0; --k, a += tile.a_column_stride, b += kVectors * kLanes) {
      hn::Vec<Floats> factors[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) factors[v] = hn::Load(d, b + v * kLanes);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        const auto scale = hn::Set(d, a[r * tile.a_row_stride]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          sums[r * kVectors + v] = hn::MulAdd(scale, factors[v], sums[r * kVectors + v]);
        }
      }
    }
  }

  if (tile.columns != kVectors * kLanes) {
    HWY_ALIGN float spilled[kRows * kPanelWidth];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      hn::Store(sums[i], d, spilled + i / kVectors * kPanelWidth + i % kVectors * kLanes);
    }
    StoreNarrowTile(tile, spilled, kRows);
    return;
  }
  if (tile.addend) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const float* addend = tile.addend + i / kVectors * tile.addend_stride;
      sums[i] = sums[i] + hn::LoadU(d, addend + i % kVectors * kLanes);
    }
  }
  float* const c = tile.c;
  const int64_t c_stride = tile.c_stride;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    hn::StoreU(sums[i], d, c + i / kVectors * c_stride + i % kVectors * kLanes);
  }
}

template <int... kIndex>
constexpr auto TileFunctions(std::integer_sequence<int, kIndex...>) {
  return std::array{&MultiplyTile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

// Computes the columns [first, last) of c from the rows of b that begin at `first_row`.
void MultiplyRuns(ConstMatrix a, std::span<const int64_t> runs, int64_t depth,
                  const PackedMatrix& b, int64_t first_row, Matrix c, ConstMatrix addend,
                  int64_t first, int64_t last) {
  static constexpr auto kFunctions =
      TileFunctions(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  // Tiles of even height: a last tile of one or two rows would wait for loads.
  const int64_t tiles = CeilDiv(c.rows, kTileRows);
  const int64_t low_height = c.rows / tiles;
  const int64_t high_tiles = c.rows % tiles;
  Tile tile{.a_row_stride = a.row_stride,
            .a_column_stride = a.column_stride,
            .runs = runs,
            .depth = depth,
            .addend_stride = addend.row_stride,
            .c_stride = c.row_stride};
  for (int64_t j = first; j < last; j += kPanelWidth) {
    tile.columns = std::min(kPanelWidth, last - j);
    const int64_t vectors = CeilDiv(tile.columns, kLanes);
    tile.panel = b.data() + j * b.rows() + first_row * vectors * kLanes;
    for (int64_t n = 0, i = 0; n < tiles; ++n) {
      const int64_t height = low_height + (n < high_tiles);
      tile.a = a.Row(i);
      tile.addend = addend.data ? addend.Row(i) + j : nullptr;
      tile.c = c.Row(i) + j;
      kFunctions[(height - 1) * kTileVectors + vectors - 1](tile);
      i += height;
    }
  }
}

void MultiplyBlock(ConstMatrix a, const PackedMatrix& b, Matrix c, ConstMatrix addend,
                   int64_t first, int64_t last) {
  for (int64_t k = 0; k == 0 || k < b.rows(); k += kDepthBlock, addend = c) {
    MultiplyRuns(a, {&k, 1}, std::min(kDepthBlock, b.rows() - k), b, k, c, addend, first, last);
  }
}

void Transpose4x4(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const hn::Full128<float> d;
  hn::Vec<decltype(d)> rows[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) rows[i] = hn::LoadU(d, from + i * from_stride);
  const auto low_even = hn::InterleaveLower(d, rows[0], rows[2]);
  const auto low_odd = hn::InterleaveLower(d, rows[1], rows[3]);
  const auto high_even = hn::InterleaveUpper(d, rows[0], rows[2]);
  const auto high_odd = hn::InterleaveUpper(d, rows[1], rows[3]);
  hn::Store(hn::InterleaveLower(d, low_even, low_odd), d, to);
  hn::Store(hn::InterleaveUpper(d, low_even, low_odd), d, to + to_stride);
  hn::Store(hn::InterleaveLower(d, high_even, high_odd), d, to + 2 * to_stride);
  hn::Store(hn::InterleaveUpper(d, high_even, high_odd), d, to + 3 * to_stride);
}

// Packs the rows [first, last), whose elements are consecutive, into every panel. A few rows at a
// time are read from end to end, so that the processor fetches them ahead.
void PackRows(ConstMatrix source, int64_t first, int64_t last, float* panels) {
  const Floats d;
  for (int64_t line = first; line < last; line += 8) {
    for (int64_t left = 0; left < source.columns; left += kPanelWidth) {
      const int64_t columns = std::min(kPanelWidth, source.columns - left);
      const int64_t width = RoundUp(columns, kLanes);
      for (int64_t k = line; k < std::min(line + 8, last); ++k) {
        const float* from = source.Row(k) + left;
        float* to = panels + left * source.rows + k * width;
        for (int64_t j = 0; j < width; j += kLanes) {
          hn::Store(
              j + kLanes <= columns ? hn::LoadU(d, from + j) : hn::LoadN(d, from + j, columns - j),
              d, to + j);
        }
      }
    }
  }
}

void PackPanel(ConstMatrix source, float* panel) {
  const int64_t width = RoundUp(source.columns, kLanes);
  const int64_t quick_rows = source.row_stride == 1 ? source.rows / 16 * 16 : 0;
  const int64_t quick_columns = source.columns / 4 * 4;
  for (int64_t line = 0; line < quick_rows; line += 16) {
    for (int64_t j = 0; j < quick_columns; j += 4) {
      for (int64_t k = line; k < line + 16; k += 4) {
        Transpose4x4(source.data + j * source.column_stride + k, source.column_stride,
                     panel + k * width + j, width);
      }
    }
  }
  for (int64_t k = 0; k < source.rows; ++k) {
    for (int64_t j = k < quick_rows ? quick_columns : 0; j < width; ++j) {
      panel[k * width + j] = j < source.columns ? source.Row(k)[j * source.column_stride] : 0;
    }
  }
}

}  // namespace

void Pack(ConstMatrix source, float* panels) {
  if (source.column_stride == 1) {
    return ParallelRanges(source.rows, source.columns / 2, [&](int64_t first, int64_t last) {
      PackRows(source, first, last, panels);
    });
  }
  ParallelFor(CeilDiv(source.columns, kPanelWidth), source.rows * source.columns / 2,
              [&](int64_t panel) {
                const int64_t j = panel * kPanelWidth;
                PackPanel(source.Columns(j, std::min(kPanelWidth, source.columns - j)),
                          panels + j * source.rows);
              });
}

void MultiplyPacked(ConstMatrix a, const PackedMatrix& b, Matrix c, ConstMatrix addend) {
  if (c.rows == 0) return;
  const int64_t threads = AvailableThreads();
  if (c.rows <= kTaskRows && threads == 1) return MultiplyBlock(a, b, c, addend, 0, c.columns);
  const int64_t column_blocks = CeilDiv(c.columns, kTaskColumns);
  // Enough tasks for the threads to finish together.
  const int64_t wanted =
      threads == 1 ? 1 : CeilDiv(4 * threads, std::max<int64_t>(column_blocks, 1));
  const int64_t block_rows =
      std::clamp<int64_t>(RoundUp(CeilDiv(c.rows, wanted), kTileRows), 2 * kTileRows, kTaskRows);
  const int64_t row_blocks = CeilDiv(c.rows, block_rows);
  // A thread takes consecutive tasks. So it keeps to its own rows of a tall result, which the next
  // layer finds in its cache, and otherwise to its own columns of the weights.
  const bool is_tall = c.rows > c.columns;
  ParallelFor(row_blocks * column_blocks, c.rows * c.columns * b.rows() / 16, [&](int64_t task) {
    const int64_t i = (is_tall ? task / column_blocks : task % row_blocks) * block_rows;
    const int64_t j = (is_tall ? task % column_blocks : task / row_blocks) * kTaskColumns;
    const int64_t rows = std::min(block_rows, c.rows - i);
    MultiplyBlock(a.Rows(i, rows), b, c.Rows(i, rows), addend.data ? addend.Rows(i, rows) : addend,
                  j, std::min(j + kTaskColumns, c.columns));
  });
}

void MultiplyByRuns(ConstMatrix a, std::span<const int64_t> runs, const PackedMatrix& b, Matrix c,
                    bool accumulate) {
  if (c.rows == 0) return;
  const int64_t depth = runs.empty() ? 0 : b.rows() / std::ssize(runs);
  MultiplyRuns(a, runs, depth, b, 0, c, accumulate ? c : Matrix(), 0, c.columns);
}

void SumRows(ConstMatrix rows, float* sums) {
  const Floats d;
  for (int64_t i = 0; i < rows.rows; ++i) {
    const float* row = rows.Row(i);
    int64_t j = 0;
    for (; j + kLanes <= rows.columns; j += kLanes) {
      hn::StoreU(hn::LoadU(d, sums + j) + hn::LoadU(d, row + j), d, sums + j);
    }
    for (; j < rows.columns; ++j) sums[j] += row[j];
  }
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::ops {

HWY_EXPORT(Pack);
HWY_EXPORT(MultiplyPacked);
HWY_EXPORT(MultiplyByRuns);
HWY_EXPORT(SumRows);

PackedMatrix::PackedMatrix(ConstMatrix source)
    : rows_(source.rows), panels_(rows_ * RoundUp(source.columns, 16)) {
  HWY_DYNAMIC_DISPATCH(Pack)(source, panels_.data());
}

void Multiply(ConstMatrix a, const PackedMatrix& b, Matrix c, ConstMatrix addend) {
  HWY_DYNAMIC_DISPATCH(MultiplyPacked)(a, b, c, addend);
}

void Multiply(ConstMatrix a, ConstMatrix b, Matrix c, bool accumulate) {
  if (c.column_stride != 1) {
    a = std::exchange(b, a.Transposed()).Transposed();
    c = c.Transposed();
  }
  // Packing a block at a time bounds the copy, however deep the product is.
  constexpr int64_t kPackedRows = 512;
  for (int64_t k = 0; k == 0 || k < b.rows; k += kPackedRows, accumulate = true) {
    const int64_t depth = std::min(kPackedRows, b.rows - k);
    Multiply(a.Columns(k, depth), PackedMatrix(b.Rows(k, depth)), c, accumulate ? c : Matrix());
  }
}

void MultiplySelected(ConstMatrix a, std::span<const int64_t> first_columns, const PackedMatrix& b,
                      Matrix c, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(MultiplyByRuns)(a, first_columns, b, c, accumulate);
}

void AddRows(ConstMatrix rows, float* sums) { HWY_DYNAMIC_DISPATCH(SumRows)(rows, sums); }

}  // namespace cairn::ops
#endif

#include "ops/kernels/cpu/block_sparse.h"

#include <algorithm>

#include "ops/kernels/parallel.h"

namespace cairn::ops {

PackedBlockSparse::PackedBlockSparse(const BlockSparseMatrix& source)
    : block_size_(source.block_size),
      block_count_(source.block_count),
      columns_(source.column_blocks()) {
  const int64_t size = block_size_;
  ParallelFor(source.column_blocks(), block_count_ * size * size, [&](int64_t j) {
    Column& column = columns_[j];
    const Buffer<float> stack(source.row_blocks() * size * size);
    float* to = stack.data();
    for (int64_t i = 0; i < source.row_blocks(); ++i) {
      if (source.Place(i, j) < 0) continue;
      column.first_rows.push_back(i * size);
      const float* block = source.blocks + source.Place(i, j) * size * size;
      if (!source.transposed) {
        to = std::copy_n(block, size * size, to);
        continue;
      }
      for (int64_t row = 0; row < size; ++row) {
        for (int64_t k = 0; k < size; ++k) *to++ = block[k * size + row];
      }
    }
    column.stack = PackedMatrix({stack.data(), std::ssize(column.first_rows) * size, size});
  });
}

void PackedBlockSparse::MultiplyInto(ConstMatrix a, Matrix c, bool accumulate) const {
  // A band of `a` this high stays in cache while every column of blocks visits it.
  constexpr int64_t kBandRows = 48;
  const int64_t size = block_size_;
  const int64_t columns = std::ssize(columns_);
  const int64_t cycles_per_task = kBandRows * block_count_ * size * size / (16 * columns + 1);
  ParallelRanges(CeilDiv(a.rows, kBandRows) * columns, cycles_per_task,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t task = begin; task < end; ++task) {
                     const int64_t first = task / columns * kBandRows;
                     const int64_t rows = std::min(kBandRows, a.rows - first);
                     const Column& column = columns_[task % columns];
                     const Matrix result = c.Rows(first, rows).Columns(task % columns * size, size);
                     MultiplySelected(a.Rows(first, rows), column.first_rows, column.stack, result,
                                      accumulate);
                   }
                 });
}

void AddBlockGradients(ConstMatrix a, ConstMatrix grad_c, const BlockSparseMatrix& b,
                       float* grad_blocks) {
  constexpr int64_t kBandRows = 256;
  const int64_t size = b.block_size;
  for (int64_t first = 0; first < a.rows; first += kBandRows) {
    const int64_t rows = std::min(kBandRows, a.rows - first);
    // The caller's rows may be a power of two apart, which is slow to read by columns.
    const ScratchMatrix band(rows, a.columns);
    for (int64_t r = 0; r < rows; ++r) std::copy_n(a.Row(first + r), a.columns, band->Row(r));
    ParallelFor(b.block_columns, rows * b.block_count * size * size / 16, [&](int64_t j) {
      PackedMatrix packed;
      for (int64_t i = 0; i < b.block_rows; ++i) {
        if (b.Place(i, j) < 0) continue;
        if (!packed.data()) packed = PackedMatrix(grad_c.Rows(first, rows).Columns(j * size, size));
        const Matrix block{grad_blocks + b.Place(i, j) * size * size, size, size};
        Multiply(band->Columns(i * size, size).Transposed(), packed, block, block);
      }
    });
  }
}

}  // namespace cairn::ops

// A matrix that keeps only some of its square blocks.
#pragma once

#include <cstdint>

#include "ops/kernels/matrix_view.h"

namespace cairn::ops {

struct BlockSparseMatrix {
  int64_t block_size = 0;
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  int64_t block_count = 0;
  // (block_rows, block_columns): a block's place in `blocks`, or -1 where it is zero.
  const int32_t* places = nullptr;
  const float* blocks = nullptr;  // (block_count, block_size, block_size)
  bool transposed = false;        // The matrix meant is the transpose of the one described.

  constexpr int64_t row_blocks() const { return transposed ? block_columns : block_rows; }
  constexpr int64_t column_blocks() const { return transposed ? block_rows : block_columns; }
  constexpr int32_t Place(int64_t row, int64_t column) const {
    return places[transposed ? column * block_columns + row : row * block_columns + column];
  }
  BlockSparseMatrix Transposed() const {
    BlockSparseMatrix result = *this;
    result.transposed = !transposed;
    return result;
  }
};

}  // namespace cairn::ops

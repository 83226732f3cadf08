// The CPU's products with a block-sparse matrix.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/kernels/block_sparse.h"
#include "ops/kernels/cpu/matrix.h"

namespace cairn::ops {

// A copy laid out for repeated products.
class PackedBlockSparse {
 public:
  PackedBlockSparse() = default;
  explicit PackedBlockSparse(const BlockSparseMatrix& source);

  // c = a * this, or c += a * this. Column strides are 1.
  void MultiplyInto(ConstMatrix a, Matrix c, bool accumulate) const;

 private:
  // The blocks of one block column, stacked.
  struct Column {
    std::vector<int64_t> first_rows;
    PackedMatrix stack;
  };

  int64_t block_size_ = 0;
  int64_t block_count_ = 0;
  std::vector<Column> columns_;
};

// For c = a * b with b not transposed: grad_blocks += the kept blocks of a' * grad_c.
void AddBlockGradients(ConstMatrix a, ConstMatrix grad_c, const BlockSparseMatrix& b,
                       float* grad_blocks);

}  // namespace cairn::ops

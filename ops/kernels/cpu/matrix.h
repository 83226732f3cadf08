// Matrix products. They are ours rather than a BLAS's for two reasons: a recurrence multiplies by
// the same weights at every frame, which sgemm would pack anew each time; and every element is
// summed in one fixed order, whatever the thread count and whichever rows share a call.
#pragma once

#include <cstdint>
#include <span>

#include "ops/kernels/cpu/buffer.h"
#include "ops/kernels/matrix_view.h"

namespace cairn::ops {

// A copy of a right-hand factor, laid out in the order in which products read it.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  explicit PackedMatrix(ConstMatrix source);

  int64_t rows() const { return rows_; }
  const float* data() const { return panels_.data(); }

 private:
  int64_t rows_ = 0;
  Buffer<float> panels_;
};

// c = a * b + addend. The addend may be absent, c itself, or one row with a row stride of 0. It and
// c have a column stride of 1.
void Multiply(ConstMatrix a, const PackedMatrix& b, Matrix c, ConstMatrix addend = {});

// c = a * b, or c += a * b. Either stride of c is 1.
void Multiply(ConstMatrix a, ConstMatrix b, Matrix c, bool accumulate);

// Like Multiply on one thread, with only some columns of `a`: runs of equal length that begin at
// `first_columns` and together are as many as b has rows.
void MultiplySelected(ConstMatrix a, std::span<const int64_t> first_columns, const PackedMatrix& b,
                      Matrix c, bool accumulate);

// sums += every row of `rows`, in order.
void AddRows(ConstMatrix rows, float* sums);

// A scratch matrix whose rows are an odd number of cache lines apart, so that a column does not
// fall into a few cache sets.
class ScratchMatrix {
 public:
  ScratchMatrix(int64_t rows, int64_t columns)
      : memory_(rows * Stride(columns)), view_{memory_.data(), rows, columns, Stride(columns)} {}

  const Matrix& operator*() const { return view_; }
  const Matrix* operator->() const { return &view_; }

 private:
  static int64_t Stride(int64_t columns) { return ((columns + 15) / 16 | 1) * 16; }

  Buffer<float> memory_;
  Matrix view_;
};

}  // namespace cairn::ops

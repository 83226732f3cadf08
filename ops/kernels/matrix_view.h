// A matrix in memory that someone else owns. Strides count elements.
#pragma once

#include <cstdint>
#include <type_traits>

namespace cairn::ops {

template <typename T>
struct MatrixView {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = columns;
  int64_t column_stride = 1;

  constexpr T* Row(int64_t row) const { return data + row * row_stride; }
  constexpr MatrixView Transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
  // `count` rows, `step` apart.
  constexpr MatrixView Rows(int64_t first, int64_t count, int64_t step = 1) const {
    return {Row(first), count, columns, row_stride * step, column_stride};
  }
  constexpr MatrixView Columns(int64_t first, int64_t count) const {
    return {data + first * column_stride, rows, count, row_stride, column_stride};
  }
  template <typename Const>
    requires std::is_same_v<Const, const T>
  // NOLINTNEXTLINE(google-explicit-constructor): as harmless as float* to const float*.
  constexpr operator MatrixView<Const>() const {
    return {data, rows, columns, row_stride, column_stride};
  }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

}  // namespace cairn::ops

// The block-sparse product as a device function, so that the LSTM's persistent kernel can call it.
#pragma once

#include "ops/cuda/gpu.cuh"

namespace cairn::ops::cuda {

// A block of kThreads threads sums one square tile of a product through shared memory.
class ProductTile {
 public:
  static constexpr int kSide = 32;
  static constexpr int kThreads = 256;
  static constexpr int64_t kSharedBytes = 2 * kSide * (kSide + 1) * sizeof(float);

  // Adds a * b, ignoring the rows of a and the columns of b beyond the tile.
  __device__ void Add(ConstMatrix a, ConstMatrix b) {
    float* a_tile = SharedMemory<float>();
    float* b_tile = a_tile + kSide * kStride;
    for (int64_t first = 0; first < a.columns; first += kSide) {
      Stage(a.Columns(first, a.columns - first), a_tile);
      Stage(b.Rows(first, b.rows - first), b_tile);
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kSide; ++k) {
        const float factor = b_tile[k * kStride + Column()];
#pragma unroll
        for (int i = 0; i < kRowsEach; ++i) sums_[i] += a_tile[Row(i) * kStride + k] * factor;
      }
      __syncthreads();
    }
  }

  __device__ void Write(Matrix c, bool accumulate) const {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      if (Row(i) >= c.rows || Column() >= c.columns) continue;
      float& entry = c.Row(Row(i))[Column()];
      entry = accumulate ? entry + sums_[i] : sums_[i];
    }
  }

 private:
  static constexpr int kStride = kSide + 1;  // Keeps a column out of a single memory bank.
  static constexpr int kRowsEach = kSide * kSide / kThreads;

  __device__ static int Row(int i) { return threadIdx.x / kSide * kRowsEach + i; }
  __device__ static int Column() { return threadIdx.x % kSide; }

  // Neighbouring threads read neighbouring addresses, whichever way the matrix lies.
  __device__ static void Stage(ConstMatrix from, float* tile) {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const int row = from.column_stride == 1 ? Row(i) : Column();
      const int column = from.column_stride == 1 ? Column() : Row(i);
      const bool inside = row < from.rows && column < from.columns;
      tile[row * kStride + column] = inside ? from.Row(row)[column * from.column_stride] : 0;
    }
  }

  float sums_[kRowsEach] = {};
};

constexpr int64_t SparseProductTiles(int64_t rows, const BlockSparseMatrix& b) {
  return CeilDiv(rows, ProductTile::kSide) * b.column_blocks() *
         CeilDiv(b.block_size, ProductTile::kSide);
}

// c = a * b, by the whole grid.
__device__ inline void SparseProduct(ConstMatrix a, const BlockSparseMatrix& b, Matrix c) {
  const int64_t size = b.block_size;
  const int64_t across_block = CeilDiv(size, ProductTile::kSide);
  const int64_t across = b.column_blocks() * across_block;
  for (int64_t index = blockIdx.x; index < SparseProductTiles(a.rows, b); index += gridDim.x) {
    const int64_t row = index / across * ProductTile::kSide;
    const int64_t j = index % across / across_block;
    const int64_t offset = index % across_block * ProductTile::kSide;
    ProductTile tile;
    for (int64_t i = 0; i < b.row_blocks(); ++i) {
      if (b.Place(i, j) < 0) continue;
      const ConstMatrix block{b.blocks + b.Place(i, j) * size * size, size, size};
      tile.Add(a.Rows(row, a.rows - row).Columns(i * size, size),
               (b.transposed ? block.Transposed() : block).Columns(offset, size - offset));
    }
    tile.Write(c.Rows(row, c.rows - row).Columns(j * size + offset, size - offset), false);
  }
}

}  // namespace cairn::ops::cuda

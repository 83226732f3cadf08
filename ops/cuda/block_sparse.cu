#include "ops/cuda/block_sparse.cuh"

namespace cairn::ops::cuda {
namespace {

__global__ void ProductKernel(ConstMatrix a, BlockSparseMatrix b, Matrix c) {
  SparseProduct(a, b, c);
}

constexpr int64_t GradientTiles(const BlockSparseMatrix& b) {
  const int64_t across = CeilDiv(b.block_size, ProductTile::kSide);
  return b.block_rows * b.block_columns * across * across;
}

__global__ void GradientKernel(ConstMatrix a, ConstMatrix grad_c, BlockSparseMatrix b,
                               float* grad_blocks) {
  const int64_t size = b.block_size;
  const int64_t across = CeilDiv(size, ProductTile::kSide);
  for (int64_t index = blockIdx.x; index < GradientTiles(b); index += gridDim.x) {
    const int64_t i = index / (across * across) / b.block_columns;
    const int64_t j = index / (across * across) % b.block_columns;
    if (b.Place(i, j) < 0) continue;
    const int64_t row = index / across % across * ProductTile::kSide;
    const int64_t column = index % across * ProductTile::kSide;
    ProductTile tile;
    tile.Add(a.Columns(i * size + row, size - row).Transposed(),
             grad_c.Columns(j * size + column, size - column));
    const Matrix block{grad_blocks + b.Place(i, j) * size * size, size, size};
    tile.Write(block.Rows(row, size - row).Columns(column, size - column), true);
  }
}

LaunchShape ShapeFor(const Gpu& gpu, int64_t tiles) {
  return {gpu.BlocksFor(tiles), ProductTile::kThreads, ProductTile::kSharedBytes};
}

}  // namespace

void MultiplySparse(Gpu& gpu, ConstMatrix a, const BlockSparseMatrix& b, Matrix c) {
  gpu.Launch(ProductKernel, ShapeFor(gpu, SparseProductTiles(a.rows, b)), a, b, c);
}

void AddBlockGradients(Gpu& gpu, ConstMatrix a, ConstMatrix grad_c, const BlockSparseMatrix& b,
                       float* grad_blocks) {
  gpu.Launch(GradientKernel, ShapeFor(gpu, GradientTiles(b)), a, grad_c, b, grad_blocks);
}

}  // namespace cairn::ops::cuda

#include "ops/bindings/block_sparse_ops.h"

#include <algorithm>

#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {

BlockSparseMatrix ReadBlockSparse(Call& call, Name blocks, Name layout) {
  const Array kept = call.Mask(layout, {kAny, kAny});
  const Shape shape = call.Floats(blocks, {kAny, kAny, kAny}).shape;
  if (call.OnHost(layout)) {
    const float* marks = call.HostMask(layout, kept.shape).data;
    const int64_t count = kept.size() - std::count(marks, marks + kept.size(), 0.0F);
    Require(shape[0] == count, blocks.Text(), " has ", shape[0], " blocks but ", layout.Text(),
            " marks ", count);
  }
  Require(shape[1] > 0, blocks.Text(), " needs a block size of at least 1");
  int32_t* places = call.backend().Scratch<int32_t>(kept.size());
  call.backend().PlaceBlocks(kept.data, kept.size(), shape[0], places);
  return {.block_size = shape[1],
          .block_rows = kept.shape[0],
          .block_columns = kept.shape[1],
          .block_count = shape[0],
          .places = places,
          .blocks = call.Floats(blocks, {shape[0], shape[1], shape[1]}).data};
}

namespace {

struct Factors {
  explicit Factors(Call& call) : sparse(ReadBlockSparse(call, "blocks", "layout")) {
    const Array array = call.Floats("x", {kAny, sparse.block_rows * sparse.block_size});
    x = {array.data, array.shape[0], array.shape[1]};
    columns = sparse.block_columns * sparse.block_size;
  }

  BlockSparseMatrix sparse;
  ConstMatrix x;
  int64_t columns;
};

void Forward(Call& call) {
  const Factors f(call);
  call.backend().MultiplySparse(f.x, f.sparse,
                                {call.NewFloats({f.x.rows, f.columns}), f.x.rows, f.columns});
}

void Backward(Call& call) {
  const Factors f(call);
  const ConstMatrix given{call.ResultGradient(0), f.x.rows, f.columns};
  if (float* grad_x = call.Gradient("x")) {
    call.backend().MultiplySparse(given, f.sparse.Transposed(), {grad_x, f.x.rows, f.x.columns});
  }
  if (float* grad_blocks = call.Gradient("blocks")) {
    call.backend().BlockGradients(f.x, given, f.sparse, grad_blocks);
  }
}

}  // namespace

std::vector<Operator> BlockSparseOperators() {
  return {{"block_sparse_matmul(Tensor x, Tensor blocks, Tensor layout) -> Tensor",
           Forward,
           UnderAutocast::kLowerPrecision,
           Backward,
           {"x", "blocks"}}};
}

}  // namespace cairn::ops

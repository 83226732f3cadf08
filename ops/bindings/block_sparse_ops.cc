#include "ops/bindings/block_sparse_ops.h"

#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {

BlockSparseMatrix ReadBlockSparse(Call& call, Name blocks, Name layout) {
  const Array kept = call.HostMask(layout, {kAny, kAny});
  std::vector<int32_t> places(kept.size());
  int32_t count = 0;
  for (int64_t i = 0; i < kept.size(); ++i) places[i] = kept.data[i] != 0 ? count++ : -1;
  const Shape shape = call.Floats(blocks, {kAny, kAny, kAny}).shape;
  Require(shape[0] == count, blocks.Text(), " has ", shape[0], " blocks but ", layout.Text(),
          " marks ", count);
  Require(shape[1] > 0, blocks.Text(), " needs a block size of at least 1");
  return {.block_size = shape[1],
          .block_rows = kept.shape[0],
          .block_columns = kept.shape[1],
          .block_count = count,
          .places = call.backend().Upload(places),
          .blocks = call.Floats(blocks, {count, shape[1], shape[1]}).data};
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
           Backward,
           {"x", "blocks"}}};
}

}  // namespace cairn::ops

#pragma once

#include "ops/bindings/call.h"
#include "ops/kernels/block_sparse.h"

namespace cairn::ops {

// `layout` marks which blocks exist; `blocks` holds those, in the layout's row-major order.
BlockSparseMatrix ReadBlockSparse(Call& call, Name blocks, Name layout);

}  // namespace cairn::ops

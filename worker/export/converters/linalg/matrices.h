// Linear algebra on batches of matrices. ONNX has none, so these are loops over rows or columns.
// They compute in float64, and the result is rounded once.
#pragma once

#include "worker/export/converters/formulas.h"

namespace cairn::exporter {

inline Tensor Transposed(Tensor a) { return SwapAxes(a, -2, -1); }
inline Tensor ShorterSide(Tensor a) { return Min(Size(a, -2), Size(a, -1)); }
Tensor MatrixProduct(Tensor a, Tensor b);
Tensor IdentityMatrix(Tensor rows, Tensor columns);
Tensor DiagonalOf(Tensor a);
Tensor Triangle(Tensor a, bool upper, int offset = 0);
Tensor InBatchOf(Tensor a, Tensor other);  // Broadcasts `a` against the batch of `other`.
Tensor TakeRows(Tensor a, Tensor order);
// LAPACK's `info`: the first place on the last axis that is set, counted from 1, or else 0.
Tensor FirstFault(Tensor mask);

// Reads only that triangle of `t`, and with `unit` not its diagonal.
Tensor SolveTriangle(Tensor t, Tensor b, bool upper, bool unit = false);

// An LU factorisation with row pivoting. `factors` holds U, and below the diagonal L, whose
// diagonal is all ones. The product L U is the matrix with its rows taken in `order`.
struct Lu {
  Tensor factors;
  Tensor pivots;  // Step k swapped row k with this one. Counted from 0.
  Tensor order;

  static Lu Of(Tensor a);
  static Lu FromLapack(Tensor factors, Tensor pivots);  // Whose pivots count from 1.
};

// Whether the right side of a system is a vector or a batch of them, as PyTorch decided it.
bool HasVectorSide(const Call& call, Tensor a, Tensor b);

}  // namespace cairn::exporter

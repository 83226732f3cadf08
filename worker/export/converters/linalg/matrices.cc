#include "worker/export/converters/linalg/matrices.h"

namespace cairn::exporter {
namespace {

// The order of `rows` with k and `other` swapped.
Tensor Swapped(Tensor rows, Tensor k, Tensor other) {
  return Where(Equal(rows, k), other, Where(Equal(rows, other), k, rows));
}

}  // namespace

// ONNX Runtime 1.23 would fuse a transposition into a product that it lacks for float64. The
// maximum changes no value, and keeps the two apart.
Tensor MatrixProduct(Tensor a, Tensor b) { return MatMul(Max(a, -kInfinity), Max(b, -kInfinity)); }

Tensor IdentityMatrix(Tensor rows, Tensor columns) {
  return Doubles(Equal(AsColumn(Range(rows)), Range(columns)));
}

Tensor DiagonalOf(Tensor a) {
  const Tensor diagonal = Where(Equal(AsColumn(Places(a, -2)), Places(a, -1)), a, 0);
  return Slice(Reduce("Sum", diagonal, {-1}), -1, 0, ShorterSide(a));
}

Tensor Triangle(Tensor a, bool upper, int offset) {
  const Tensor rows = AsColumn(Places(a, -2)) + offset, columns = Places(a, -1);
  return Where(upper ? AtMost(rows, columns) : AtMost(columns, rows), a, 0);
}

Tensor InBatchOf(Tensor a, Tensor other) { return Expand(a, {ShapeOf(other, 0, -2), 1, 1}); }

Tensor TakeRows(Tensor a, Tensor order) {
  return TakeAlong(a, Expand(AsColumn(order), {ShapeOf(a)}), -2);
}

Tensor FirstFault(Tensor mask) {
  return PlaceOfMax(Pad(Cast(mask, DType::kFloat32), {1}, {0}), -1, false);
}

Tensor SolveTriangle(Tensor t, Tensor b, bool upper, bool unit) {
  const Tensor size = Size(t, -1), rows = AsColumn(Range(size));
  return Loop(size, {InBatchOf(b, t)}, [&](Tensor step, const Tensors& now) {
    const Tensor k = upper ? size - 1 - step : Unsqueeze(step, {0});
    const Tensor column = Gather(t, k, -1), row = Gather(now[0], k, -2);
    const Tensor solved = unit ? row : row / Gather(column, k, -2);
    const Tensor is_open = upper ? Less(rows, k) : Less(k, rows);
    return Tensors{Where(is_open, now[0] - column * solved, Where(Equal(rows, k), solved, now[0]))};
  })[0];
}

// Gaussian elimination with partial pivoting.
Lu Lu::Of(Tensor a) {
  const Tensor rows = Places(a, -2), columns = Places(a, -1), steps = ShorterSide(a);
  const Tensor batch = ShapeOf(a, 0, -2), numbers = Range(steps);
  const Tensors start = {a, Expand(numbers, {batch, 1}), Expand(rows, {batch, 1})};
  const Tensors end = Loop(steps, start, [&](Tensor k, const Tensors& now) -> Tensors {
    // A NaN becomes the pivot, so that it shows in all results.
    const Tensor sizes = Abs(Gather(now[0], k, -1));
    const Tensor best =
        PlaceOfMax(Where(Less(rows, k), -1, Where(IsNan(sizes), kInfinity, sizes)), -1);
    const Tensor swap = Swapped(rows, k, best), place = Unsqueeze(k, {0});
    const Tensor x = TakeRows(now[0], swap), row = Gather(x, place, -2);
    const Tensor pivot = Gather(row, place, -1);
    const Tensor factors = Gather(x, place, -1) / Where(Equal(pivot, 0), 1, pivot);
    const Tensor below = Where(Equal(columns, k), factors, x - factors * row);
    return {Where(And(Less(k, AsColumn(rows)), AtMost(k, columns)), below, x),
            Where(Equal(numbers, k), best, now[1]), TakeAlong(now[2], swap, -1)};
  });
  return {end[0], end[1], end[2]};
}

Lu Lu::FromLapack(Tensor factors, Tensor pivots) {
  pivots = Longs(pivots) - 1;
  RequireAll(And(AtMost(0, pivots), Less(pivots, Item(Size(factors, -2)))),
             "pivots between 1 and the number of rows");
  const Tensor rows = Places(factors, -2);
  const Tensors end = Loop(Size(pivots, -1), {Expand(rows, {ShapeOf(pivots, 0, -1), 1})},
                           [&](Tensor k, const Tensors& now) {
                             const Tensor other = AsColumn(Gather(pivots, k, -1));
                             return Tensors{TakeAlong(now[0], Swapped(rows, k, other), -1)};
                           });
  return {factors, pivots, end[0]};
}

bool HasVectorSide(const Call& call, Tensor a, Tensor b) {
  const graph::ValueInfo* result = call.ResultInfo(0);
  return b.rank() == 1 || (result && std::ssize(result->shape) < a.rank());
}

}  // namespace cairn::exporter

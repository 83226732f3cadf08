// LU, Cholesky and QR, with LAPACK's pivots and signs; and determinants.
#include "worker/export/converters/linalg/matrices.h"

namespace cairn::exporter {
namespace {

Lu PivotedLu(const Call& c) {
  if (!c.Flag("pivot", true)) Refuse("it is supported only with pivoting, as on PyTorch's CPU");
  return Lu::Of(Doubles(c.Self()));
}

Tensors LuFactor(const Call& c, bool checks) {
  const Lu lu = PivotedLu(c);
  const Tensor info = FirstFault(Equal(DiagonalOf(lu.factors), 0));
  if (checks) RequireAll(Equal(info, 0), "a matrix that is not singular, for lu_factor");
  return {lu.factors, lu.pivots + 1, info};
}

Tensors Unpacked(const Lu& lu) {
  const Tensor a = lu.factors, side = ShorterSide(a);
  return {Equal(AsColumn(Places(a, -2)), AsRow(lu.order)),
          Triangle(Slice(a, -1, 0, side), false, -1) + IdentityMatrix(Size(a, -2), side),
          Triangle(Slice(a, -2, 0, side), true)};
}

// The diagonal of U, and the permutation's sign.
std::pair<Tensor, Tensor> DeterminantFactors(const Call& c) {
  const Lu lu = Lu::Of(Doubles(c.Self()));
  const Tensor swaps = Reduce("Sum", Longs(Not(Equal(lu.pivots, Places(lu.pivots, -1)))), {-1});
  return {DiagonalOf(lu.factors), Doubles(1 - Remainder(swaps, 2) * 2)};
}

// The added 1 is the product of no factors.
Tensor ProductOfLast(Tensor x) { return Reduce("Prod", Pad(x, {1}, {0}, 1), {-1}); }

Tensor Determinant(Call& c) {
  if (c.Self().dtype() == DType::kFloat32) return Op("Det", {c.Self()});
  const auto [diagonal, sign] = DeterminantFactors(c);
  return ProductOfLast(diagonal) * sign;
}

Tensors SignAndLogDeterminant(Call& c) {
  const auto [diagonal, sign] = DeterminantFactors(c);
  const Tensor signs = Doubles(Less(0, diagonal)) - Doubles(Less(diagonal, 0));
  return {ProductOfLast(signs) * sign, Reduce("Sum", Log(Abs(diagonal)), {-1})};
}

// Column by column. Like LAPACK, it stops at a pivot that is not positive, and leaves that in
// place.
Tensors Cholesky(const Call& c, bool checks) {
  const auto oriented = [&](Tensor it) { return c.Flag("upper") ? Transposed(it) : it; };
  const Tensor a = oriented(Doubles(c.Self())), columns = Places(a, -1);
  const Tensor rows = AsColumn(columns);
  const Tensors start = {a, Full(c.builder, {ShapeOf(a, 0, -2), 1, 1}, DType::kBool, 1)};
  const Tensor lower = Loop(Size(a, -1), start, [&](Tensor k, const Tensors& now) {
    const Tensor x = now[0], place = Unsqueeze(k, {0}), given = Gather(x, place, -1);
    const Tensor rest =
        given - Reduce("Sum", Where(Less(columns, k), x * Gather(x, place, -2), 0), {-1}, true);
    const Tensor pivot = Gather(rest, place, -2), goes_on = And(now[1], Less(0, pivot));
    const Tensor column =
        Where(goes_on, rest / Sqrt(pivot), Where(And(now[1], Equal(rows, k)), pivot, given));
    return Tensors{Where(Equal(columns, k), column, x), goes_on};
  })[0];
  const Tensor info = FirstFault(Not(Less(0, DiagonalOf(lower))));
  if (checks) RequireAll(Equal(info, 0), "a positive definite matrix, for cholesky");
  return {oriented(Triangle(lower, false)), info};
}

// The length of a column, whose squares may be beyond float64.
Tensor ColumnLength(Tensor column) {
  const Tensor largest = Reduce("Max", Abs(column), {-2}, true);
  const Tensor scaled = column / Where(Equal(largest, 0), 1, largest);
  return Sqrt(Reduce("Sum", scaled * scaled, {-2}, true)) * largest;
}

// Reflection k is I - tau[k] v v', where v is 1 in row k and column k of `vectors` below that.
struct Reflections {
  Tensor vectors, tau;

  static Tensor Reflect(Tensor x, Tensor below, Tensor factor, Tensor k) {
    const Tensor rows = AsColumn(Places(x, -2));
    const Tensor v = Where(Less(k, rows), below, Doubles(Equal(rows, k)));
    return x - v * (factor * Reduce("Sum", v * x, {-2}, true));
  }

  // As LAPACK's geqrf: R is the upper triangle of `vectors`. Each of its diagonal elements has the
  // opposite sign of the one that it replaces, unless there was nothing below that to remove.
  static Reflections Of(Tensor a) {
    const Tensor rows = AsColumn(Places(a, -2)), columns = Places(a, -1), steps = ShorterSide(a);
    const Tensor none = Full(a.builder(), {ShapeOf(a, 0, -2), steps}, a.dtype(), 0);
    const Tensors end = Loop(steps, {a, none}, [&](Tensor k, const Tensors& now) -> Tensors {
      const Tensor column = AsColumn(Gather(now[0], k, -1)), head = AsRow(Gather(column, k, -2));
      const Tensor length = ColumnLength(Where(Less(rows, k), 0, column));
      const Tensor moves = AnyAlong(And(Less(k, rows), Not(Equal(column, 0))), {-2}, true);
      const Tensor diagonal = Where(moves, Where(Less(head, 0), length, -length), head);
      const Tensor factor = Where(moves, (diagonal - head) / diagonal, 0);
      const Tensor below = Where(moves, column / (head - diagonal), 0);
      const Tensor own = Where(Less(k, rows), below, Where(Equal(rows, k), diagonal, column));
      return {Where(Less(k, columns), Reflect(now[0], below, factor, k),
                    Where(Equal(columns, k), own, now[0])),
              Where(Equal(Range(steps), k), Squeeze(factor, {-1}), now[1])};
    });
    return {end[0], end[1]};
  }

  // Q x, or Q' x, where Q is the product of the reflections.
  Tensor Times(Tensor x, bool transposed) const {
    const Tensor count = Item(Size(tau, -1));
    return Loop(count, {InBatchOf(x, vectors)}, [&](Tensor step, const Tensors& now) {
      const Tensor k = transposed ? step : count - 1 - step;
      const Tensor factor = AsColumn(AsColumn(Gather(tau, k, -1)));
      return Tensors{Reflect(now[0], AsColumn(Gather(vectors, k, -1)), factor, k)};
    })[0];
  }

  Tensor Columns(Tensor count) const {
    return Times(IdentityMatrix(Size(vectors, -2), count), false);
  }
};

Tensors Qr(Call& c) {
  const Tensor a = Doubles(c.Self());
  const std::string mode = c.Text("mode", "reduced");
  const Tensor inner = mode == "complete" ? Size(a, -2) : ShorterSide(a);
  const Reflections all = Reflections::Of(a);
  return {mode == "r" ? c.builder.Vector({}) : all.Columns(inner),
          Triangle(Slice(all.vectors, -2, 0, inner), true)};
}

Reflections GivenReflections(const Call& c) { return {Doubles(c.Self()), Doubles(c.Get("tau"))}; }

}  // namespace

void AddFactorizations(Dispatcher& t) {
  t.Add("linalg_lu_factor", "self", [](Call& c) { return LuFactor(c, true); });
  t.Add("linalg_lu_factor_ex", "self", [](Call& c) { return LuFactor(c, c.Flag("check_errors")); });
  t.Add("linalg_lu", "self", [](Call& c) { return Unpacked(PivotedLu(c)); });
  t.Add("lu_unpack", "self pivots unpack_data unpack_pivots", [](Call& c) {
    const Tensor factors = Doubles(c.Self()), none = c.builder.Vector({});
    const bool permutes = c.Flag("unpack_pivots", true);
    Tensors parts = Unpacked(permutes ? Lu::FromLapack(factors, c.Get("pivots"))
                                      : Lu{.factors = factors, .order = none});
    if (!permutes) parts[0] = none;
    if (!c.Flag("unpack_data", true)) parts[1] = parts[2] = none;
    return parts;
  });
  t.Add("det linalg_det _linalg_det", "self", Determinant);
  t.Add("slogdet linalg_slogdet _linalg_slogdet", "self", SignAndLogDeterminant);
  t.Add("logdet", "self", [](Call& c) {
    const Tensors both = SignAndLogDeterminant(c);
    return Where(Less(both[0], 0), kNan, both[1]);
  });

  t.Add("cholesky linalg_cholesky", "self upper", [](Call& c) { return Cholesky(c, true); });
  t.Add("linalg_cholesky_ex", "self", [](Call& c) { return Cholesky(c, c.Flag("check_errors")); });

  t.Add("linalg_qr", "self mode", Qr);
  t.Add("geqrf", "self", [](Call& c) {
    const Reflections all = Reflections::Of(Doubles(c.Self()));
    return Tensors{all.vectors, all.tau};
  });
  t.Add("linalg_householder_product orgqr", "self tau",
        [](Call& c) { return GivenReflections(c).Columns(Size(c.Self(), -1)); });
  t.Add("ormqr", "self tau other left transpose", [](Call& c) {
    const Tensor x = Doubles(c.Get("other"));
    if (c.Flag("left", true)) return GivenReflections(c).Times(x, c.Flag("transpose"));
    return Transposed(GivenReflections(c).Times(Transposed(x), !c.Flag("transpose")));
  });
}

}  // namespace cairn::exporter

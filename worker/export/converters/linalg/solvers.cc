// Systems of equations, inverses and the exponential.
#include <numbers>

#include "worker/export/converters/linalg/matrices.h"

namespace cairn::exporter {
namespace {

// x with A x = b, or with A' x = b.
Tensor SolveByLu(const Lu& lu, Tensor b, bool transposed) {
  b = InBatchOf(b, lu.factors);
  if (!transposed) {
    const Tensor halfway = SolveTriangle(lu.factors, TakeRows(b, lu.order), false, true);
    return SolveTriangle(lu.factors, halfway, true);
  }
  const Tensor factors = Transposed(lu.factors);
  const Tensor mixed = SolveTriangle(factors, SolveTriangle(factors, b, false), true, true);
  const Tensor places = Expand(AsColumn(lu.order), {ShapeOf(mixed)});
  return Op("ScatterElements", {mixed, places, mixed}, {{"axis", mixed.rank() - 2}});
}

// LAPACK looks for a pivot of exactly 0. Whether a singular matrix gives one depends on how the
// sums were rounded, so a pivot that is no more than their rounding error counts too.
Tensor SingularityInfo(const Call& c, const Lu& lu) {
  const Tensor terms = Triangle(lu.factors * Transposed(lu.factors), false, -1);
  const Tensor noise = Reduce("Sum", Abs(terms), {-1}) * (2 * kEpsilon);
  const Tensor info =
      FirstFault(And(AtMost(Abs(DiagonalOf(lu.factors)), noise), Less(noise, kInfinity)));
  if (!c.node.op.ends_with("_ex") || c.Flag("check_errors")) {
    RequireAll(Equal(info, 0), "a matrix that is not singular, to invert it or solve with it");
  }
  return info;
}

Tensor IdentityLike(Tensor a) { return IdentityMatrix(Size(a, -1), Size(a, -1)); }

Tensors Inverse(Call& c) {
  const Lu lu = Lu::Of(Doubles(c.Self()));
  return {SolveByLu(lu, IdentityLike(lu.factors), false), SingularityInfo(c, lu)};
}

Tensors Solve(Call& c) {
  const Lu lu = Lu::Of(Doubles(c.Self()));
  const Tensor b = Doubles(c.Get("B"));
  const bool left = c.Flag("left", true);
  const Tensor x = HasVectorSide(c, lu.factors, b)
                       ? Squeeze(SolveByLu(lu, AsColumn(b), !left), {-1})
                   : left ? SolveByLu(lu, b, false)
                          : Transposed(SolveByLu(lu, Transposed(b), true));
  Tensors results(std::max<size_t>(c.node.results.size(), 2));
  results.front() = x;
  results.back() = SingularityInfo(c, lu);
  return results;
}

Tensor SolveByGivenLu(Call& c) {
  const Lu lu = Lu::FromLapack(Doubles(c.Get("LU")), c.Get("pivots"));
  const Tensor b = Doubles(c.Get("B"));
  if (c.Flag("left", true)) return SolveByLu(lu, b, c.Flag("adjoint"));
  return Transposed(SolveByLu(lu, Transposed(b), !c.Flag("adjoint")));
}

Tensor SolveByCholesky(const Call& c, Tensor b) {
  const Tensor given = Doubles(c.Get("factor")), other = Transposed(given);
  const bool upper = c.Flag("upper");
  return SolveTriangle(upper ? given : other, SolveTriangle(upper ? other : given, b, false), true);
}

// Halves a matrix until its norm is at most 1, where 20 terms of the series are exact in float64,
// and then squares the sum as often.
Tensor MatrixExponential(Call& c) {
  constexpr int kTerms = 20;
  const Tensor a = Doubles(c.Self()), identity = IdentityLike(a);
  const Tensor norm = Reduce("Max", Reduce("Sum", Abs(a), {-2}, true), {-1}, true);
  const Tensor halvings = Where(And(Less(1, norm), Less(norm, kInfinity)),
                                Op("Ceil", {Log(norm) / std::numbers::ln2}), 0);
  const Tensor small = a * Op("Pow", {0.5, halvings});
  const Tensors sum = Loop(kTerms, {InBatchOf(identity, a)}, [&](Tensor k, const Tensors& now) {
    return Tensors{MatrixProduct(small, now[0]) / Doubles(kTerms - k) + identity};
  });
  const Tensor power = Loop(LargestCount(halvings), sum, [&](Tensor k, const Tensors& now) {
    return Tensors{Where(Less(Doubles(k), halvings), MatrixProduct(now[0], now[0]), now[0])};
  })[0];
  return Where(Equal(Item(Size(a, -1)), 1), Exp(a), power);  // Which is right for infinities too.
}

}  // namespace

void AddSolvers(Dispatcher& t) {
  t.Add("inverse linalg_inv linalg_inv_ex", "self", Inverse);
  t.Add("linalg_solve linalg_solve_ex _linalg_solve_ex", "self B", Solve);
  t.Add("linalg_lu_solve", "LU pivots B", SolveByGivenLu);
  t.Add("lu_solve", "B LU pivots", SolveByGivenLu);
  t.Add("linalg_solve_triangular", "self B", [](Call& c) {
    const Tensor a = Doubles(c.Self()), b = Doubles(c.Get("B"));
    const bool upper = c.Flag("upper"), unit = c.Flag("unitriangular");
    if (c.Flag("left", true)) return SolveTriangle(a, b, upper, unit);
    return Transposed(SolveTriangle(Transposed(a), Transposed(b), !upper, unit));
  });
  t.Add("triangular_solve", "self A upper transpose unitriangular", [](Call& c) {
    const Tensor a = Doubles(c.Get("A")), b = Doubles(c.Self());
    const bool transposed = c.Flag("transpose");
    return Tensors{SolveTriangle(transposed ? Transposed(a) : a, b,
                                 c.Flag("upper", true) != transposed, c.Flag("unitriangular")),
                   InBatchOf(a, b)};
  });
  t.Add("cholesky_solve", "self factor upper",
        [](Call& c) { return SolveByCholesky(c, Doubles(c.Self())); });
  t.Add("cholesky_inverse", "factor upper", [](Call& c) {
    RequireAll(Not(Equal(DiagonalOf(c.Get("factor")), 0)),
               "a factor without zeros on its diagonal, for cholesky_inverse");
    return SolveByCholesky(c, IdentityLike(c.Get("factor")));
  });
  t.Add("linalg_matrix_exp matrix_exp", "self", MatrixExponential);
  t.Add("_linalg_check_errors", "info api_name", [](Call& c) {
    RequireAll(Equal(c.Get("info"), 0), "a matrix for which " + c.Text("api_name") + " succeeds");
    return Results();
  });
}

}  // namespace cairn::exporter

// Singular values and eigenvalues, and what follows from them whatever the signs of the vectors.
#include <cmath>

#include "worker/export/converters/linalg/matrices.h"

namespace cairn::exporter {
namespace {

// One round of Jacobi's rotations makes row i of states[0] orthogonal to row n - 1 - i, and then
// moves all rows but the first on by one. So each row meets every other in n - 1 rounds, and is
// then back in its place. states[1] notes whether any pair turned; further states turn along.
Tensors RotatePairs(const Tensors& states) {
  const Tensor x = states[0], count = Item(Size(x, -2)), rows = Range(count);
  const Tensor partners = count - 1 - rows;
  const Tensor own = Reduce("Sum", x * x, {-1}, true), other = Gather(own, partners, -2);
  const Tensor inner = Reduce("Sum", x * Gather(x, partners, -2), {-1}, true);
  const Tensor noise = Sqrt(own * other * Doubles(Item(Size(x, -1)))) * (2 * kEpsilon);
  // A row that depends on the others may shrink for ever without becoming orthogonal to them, so a
  // pair is left alone once one of its rows is tiny.
  const Tensor turns = And(Less(noise, Abs(inner)), Less(1e-100, Min(own, other)));
  const Tensor gap = (other - own) * 0.5;
  const Tensor slope = inner / (Abs(gap) + Sqrt(gap * gap + inner * inner));
  const Tensor is_shorter = Or(Less(0, gap), And(Equal(gap, 0), AsColumn(Less(rows, partners))));
  const Tensor tangent = Where(turns, Where(is_shorter, slope, -slope), 0);
  const Tensor secant = Sqrt(tangent * tangent + 1);
  const Tensor next = Where(Equal(rows, 0), 0, Remainder(rows, count - 1) + 1);
  Tensors turned;
  for (size_t i = 0; i < states.size(); ++i) {
    const Tensor it = states[i];
    turned.push_back(i == 1 ? Or(it, AnyOf(turns))
                            : Gather((it - Gather(it, partners, -2) * tangent) / secant, next, -2));
  }
  return turned;
}

// What to divide a matrix by so that no square overflows. An infinity makes every result NaN.
Tensor ScaleOf(Tensor a) {
  const Tensor largest = Reduce("Max", Abs(a), {-2, -1}, true);
  return Where(Equal(largest, kInfinity), kNan, Where(Less(0, largest), largest, 1));
}

// One-sided Jacobi. The matrix, or its transpose if that has fewer rows, is
// scale * rotation' * rows, where the rows are orthogonal. Their lengths are the singular values.
class Spectrum {
 public:
  Spectrum(Tensor a, bool with_vectors)
      : is_tall_(Less(Size(a, -1), Size(a, -2))), scale_(ScaleOf(a)) {
    constexpr int kMostSweeps = 100;  // About ten are usual.
    Builder& builder = a.builder();
    RequireAll(Not(IsNan(a)), "a matrix without NaN, for its singular values or eigenvalues");
    const Tensor wide = TurnedIfTall(a / scale_), count = Size(wide, -2);
    const Tensor odd = Remainder(count, 2);
    Tensors states = {Pad(wide, {0, 0}, {odd, 0}), builder.Scalar(DType::kBool, 1)};
    if (with_vectors) states.push_back(InBatchOf(IdentityMatrix(count + odd, count), a));
    states = LoopWhile(
        kMostSweeps, states, [](const Tensors& now) { return now[1]; },
        [&](Tensor, Tensors now) {
          now[1] = builder.Scalar(DType::kBool, 0);
          return Loop(count + odd - 1, now,
                      [](Tensor, const Tensors& it) { return RotatePairs(it); });
        });
    builder.Require(Not(states[1]), "a matrix whose singular values converge");
    rows_ = Slice(states[0], -2, 0, count);
    if (with_vectors) rotation_ = Slice(states[2], -2, 0, count);
    squares_ = Reduce("Sum", rows_ * rows_, {-1});
    values_ = Sqrt(squares_) * Squeeze(scale_, {-1});
  }

  Tensor Values(bool descending) const {
    return Ranked(values_, values_.rank() - 1, Size(values_, -1), descending)[0];
  }

  // Which values are above both tolerances. Each has one element, or one for each matrix.
  Tensor Significant(Tensor absolute, Tensor relative) const {
    const Tensor largest = Reduce("Max", values_, {-1}, true);
    return Less(Max(AsColumn(absolute), AsColumn(relative) * largest), values_);
  }

  Tensor PseudoInverse(Tensor significant) const {
    const Tensor scaled = rows_ * AsColumn(Where(significant, 1 / squares_, 0));
    return TurnedIfTall(MatrixProduct(Transposed(scaled), rotation_)) / scale_;
  }

 private:
  Tensor TurnedIfTall(Tensor a) const {
    return IfElse(is_tall_, [&] { return Transposed(a); }, [&] { return a; });
  }

  Tensor is_tall_, scale_, rows_, rotation_, squares_, values_;
};

Tensor Symmetric(Tensor a, bool upper) {
  return Triangle(a, upper) + Transposed(Triangle(a, upper, upper ? 1 : -1));
}

// Shifted by a bound on their size, the eigenvalues are positive, and so are singular values.
Tensor SymmetricEigenvalues(Call& c) {
  const std::string side = c.Text("UPLO", "L");
  const Tensor a = Symmetric(Doubles(c.Self()), side == "U" || side == "u");
  const Tensor shift = Reduce("Max", Reduce("Sum", Abs(a), {-1}), {-1}, true);
  const Tensor shifted = a + IdentityMatrix(Size(a, -1), Size(a, -1)) * AsColumn(shift);
  return Spectrum(shifted, false).Values(false) - shift;
}

// The relative size below which PyTorch takes a singular value for rounding error.
Tensor UsualTolerance(Tensor a) {
  const double epsilon =
      a.dtype() == DType::kFloat64 ? kEpsilon : std::numeric_limits<float>::epsilon();
  return Doubles(Item(Max(Size(a, -2), Size(a, -1)))) * epsilon;
}

Tensor SignificantAsAsked(const Call& c, const Spectrum& spectrum) {
  const Tensor absolute =
      c.Has("atol") ? Doubles(c.Get("atol")) : c.builder.Scalar(DType::kFloat64, 0);
  const Tensor relative = c.Has("rtol") ? Doubles(c.Get("rtol"))
                                        : Where(Less(0, absolute), 0, UsualTolerance(c.Self()));
  return spectrum.Significant(absolute, relative);
}

Spectrum SpectrumOf(const Call& c, bool with_vectors) {
  const Tensor a = Doubles(c.Self());
  return {c.Flag("hermitian") ? Symmetric(a, false) : a, with_vectors};
}

Tensor PseudoInverse(Call& c) {
  const Spectrum spectrum = SpectrumOf(c, true);
  return spectrum.PseudoInverse(SignificantAsAsked(c, spectrum));
}

Tensor MatrixRank(Call& c) {
  return Reduce("Sum", Longs(SignificantAsAsked(c, SpectrumOf(c, false))), {-1});
}

// The shortest of the best solutions. The drivers differ in which other results they give.
Tensors LeastSquares(Call& c) {
  const std::string driver = c.Text("driver", "gelsy");
  const Tensor a = Doubles(c.Self()), given = Doubles(c.Get("b"));
  const bool is_vector = HasVectorSide(c, a, given);
  const Tensor b = is_vector ? AsColumn(given) : given, none = c.builder.Vector({});
  const Spectrum spectrum(a, true);
  const auto number = [&](double it) { return c.builder.Scalar(DType::kFloat64, it); };
  // LAPACK takes a negative rcond for the type's precision.
  const double precision = std::ldexp(1.0, c.Self().dtype() == DType::kFloat64 ? -53 : -24);
  const Tensor relative = driver == "gels"       ? number(kEpsilon)
                          : !c.Has("rcond")      ? UsualTolerance(c.Self())
                          : c.Float("rcond") < 0 ? number(precision)
                                                 : number(c.Float("rcond"));
  const Tensor significant = spectrum.Significant(number(0), relative);
  if (driver == "gels") RequireAll(significant, "a matrix of full rank, for lstsq's driver gels");
  const Tensor x = MatrixProduct(spectrum.PseudoInverse(significant), b);
  Tensor residuals = c.Wants(1) ? none : Tensor();
  if (c.Wants(1) && driver != "gelsy" && c.ResultInfo(1)->shape != Shape{{0}}) {
    RequireAll(significant, "a matrix of full rank, for lstsq's residuals");
    const Tensor misses = MatrixProduct(a, x) - b;
    residuals = Reduce("Sum", misses * misses, {-2});
  }
  return {is_vector ? Squeeze(x, {-1}) : x, residuals,
          driver == "gels" ? none : Reduce("Sum", Longs(significant), {-1}),
          driver == "gelsd" || driver == "gelss" ? spectrum.Values(true) : none};
}

void RefuseVectors(bool are_wanted) {
  if (!are_wanted) return;
  Refuse("the signs of its vectors are arbitrary, and would differ from PyTorch's; use only its ",
         "values, or pinv, lstsq, qr or cholesky");
}

}  // namespace

void AddSingularValues(Dispatcher& t) {
  t.Add("linalg_svdvals", "self", [](Call& c) { return SpectrumOf(c, false).Values(true); });
  t.Add("_linalg_svd", "self", [](Call& c) {
    RefuseVectors(c.Wants(0) || c.Wants(2));
    return Tensors{Tensor(), SpectrumOf(c, false).Values(true)};
  });
  t.Add("linalg_eigvalsh _linalg_eigh", "self UPLO", [](Call& c) {
    RefuseVectors(c.Wants(1));
    return SymmetricEigenvalues(c);
  });
  t.Add("linalg_pinv.atol_rtol_tensor linalg_pinv.atol_rtol_float", "self", PseudoInverse);
  t.Add("linalg_matrix_rank.atol_rtol_tensor linalg_matrix_rank.atol_rtol_float", "self",
        MatrixRank);
  t.Add("linalg_matrix_rank linalg_matrix_rank.tol_tensor", "self atol hermitian", [](Call& c) {
    c.keywords["rtol"] = {0.0};
    return MatrixRank(c);
  });
  t.Add("linalg_lstsq", "self b rcond", LeastSquares);
}

}  // namespace cairn::exporter

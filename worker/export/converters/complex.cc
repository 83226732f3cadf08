// Operators on complex numbers, as operators on their real and imaginary parts.
#include <numbers>
#include <set>

#include "absl/strings/str_split.h"
#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

// These act on each part alone. Their floating arguments are data, and the others are indices.
constexpr std::string_view kLinear =
    "_reshape_alias _to_copy _unsafe_view add alias as_strided broadcast_to cat chunk clone concat "
    "constant_pad_nd contiguous copy cumsum detach detach_ diagonal expand expand_as flatten flip "
    "full full_like gather index index_put index_select lift_fresh_copy masked_fill masked_select "
    "mean movedim mT narrow neg numpy_T pad permute repeat reshape reshape_as resolve_conj "
    "resolve_neg roll rsub scalar_tensor select select_scatter slice slice_scatter split "
    "split_with_sizes squeeze stack sub sum swapaxes t tile to transpose tril triu type_as unbind "
    "unflatten unfold unsqueeze view view_as where";
// These take complex arguments as they are, or look only at their sizes.
constexpr std::string_view kAware =
    "_assert_tensor_metadata _fft_c2c _fft_c2r empty_like fft_fft fft_ifft fft_irfft istft "
    "new_empty new_ones new_zeros ones_like stft sym_numel sym_size zeros_like";

Argument PartOf(const Argument& argument, bool imaginary, bool is_data) {
  if (const auto* items = std::get_if<Argument::List>(&argument.content)) {
    Argument::List parts;
    for (const Argument& item : *items) parts.push_back(PartOf(item, imaginary, is_data));
    return {parts};
  }
  if (const auto* x = std::get_if<Tensor>(&argument.content)) {
    if (IsFloat(x->dtype()) || is_data) return {imaginary ? ImaginaryPart(*x) : RealPart(*x)};
    return argument;
  }
  const bool is_number = std::holds_alternative<double>(argument.content) ||
                         std::holds_alternative<int64_t>(argument.content);
  return imaginary && is_data && is_number ? Argument{0.0} : argument;
}

// Runs the converter of a linear operator on the real parts, and again on the imaginary parts.
Tensors OnEachPart(const Converter& converter, const std::string& name, const Call& c) {
  // The places of the arguments that are data even if they are a number or an integer tensor. Their
  // imaginary part is zero, whereas an index or an option is the same for both parts.
  static const std::map<std::string, std::set<size_t>> data = {
      {"add", {0, 1}},      {"sub", {0, 1}},          {"rsub", {0, 1}}, {"where", {1, 2}},
      {"masked_fill", {2}}, {"constant_pad_nd", {2}}, {"pad", {3}},     {"full_like", {1}},
      {"cat", {0}},         {"stack", {0}},           {"copy", {1}}};
  Tensors parts[2];
  for (const bool imaginary : {false, true}) {
    Call part = c;
    for (size_t i = 0; i < part.arguments.size(); ++i) {
      const bool is_data = data.contains(name) && data.at(name).contains(i);
      part.arguments[i] = PartOf(c.arguments[i], imaginary, is_data);
    }
    parts[imaginary] = converter(part).tensors;
  }
  for (size_t i = 0; i < parts[0].size(); ++i) parts[0][i] = Complex(parts[0][i], parts[1][i]);
  return parts[0];
}

// The complex form of the real product `times`. At least one of `a` and `b` is complex.
Tensor Bilinear(Tensor a, Tensor b, const std::function<Tensor(Tensor, Tensor)>& times) {
  const Tensor p = RealPart(a), r = RealPart(b);
  if (!a.imaginary) return Complex(times(p, r), times(p, ImaginaryPart(b)));
  if (!b.imaginary) return Complex(times(p, r), times(ImaginaryPart(a), r));
  const Tensor q = ImaginaryPart(a), s = ImaginaryPart(b);
  return Complex(times(p, r) - times(q, s), times(p, s) + times(q, r));
}

Tensor Times(Tensor a, Tensor b) {
  return Bilinear(a, b, [](Tensor x, Tensor y) { return x * y; });
}
Tensor Magnitude(Tensor z) { return Hypot(RealPart(z), ImaginaryPart(z)); }
Tensor Angle(Tensor z) { return Atan2(ImaginaryPart(z), RealPart(z)); }
Tensor Polar(Tensor size, Tensor angle) {
  return Complex(size * Op("Cos", {angle}), size * Op("Sin", {angle}));
}

Tensor Reciprocal(Tensor z) {
  if (!z.imaginary) return 1 / z;
  const Tensor size = Magnitude(z);
  return Complex(RealPart(z) / size / size, -ImaginaryPart(z) / size / size);
}

Tensor Raise(Tensor z, double exponent) {
  if (exponent == 2) return Times(z, z);
  return Polar(Op("Pow", {Magnitude(z), exponent}), Angle(z) * exponent);
}

Dispatcher ComplexArithmetic() {
  Dispatcher t;
  const auto unary = [&](std::string_view names, const std::function<Tensor(Tensor)>& f) {
    t.Add(names, "self", [f](Call& c) { return f(c.Self()); });
  };
  const auto binary = [&](std::string_view names, const std::function<Tensor(Tensor, Tensor)>& f) {
    t.Add(names, "self other", [f](Call& c) {
      const Tensors in = Promoted({c.Self(), c.Get("other")});
      return f(in[0], in[1]);
    });
  };
  // Every spectrogram takes this, so it has the short formula. Its squares hold sizes from 1e-19 to
  // 1e19 in float32.
  unary("abs", [](Tensor z) {
    return Op("Sqrt", {RealPart(z) * RealPart(z) + ImaginaryPart(z) * ImaginaryPart(z)});
  });
  unary("reciprocal", Reciprocal);
  unary("square", [](Tensor z) { return Times(z, z); });
  unary("sqrt", [](Tensor z) { return Raise(z, 0.5); });
  unary("exp", [](Tensor z) { return Polar(Op("Exp", {RealPart(z)}), ImaginaryPart(z)); });
  unary("log", [](Tensor z) { return Complex(Op("Log", {Magnitude(z)}), Angle(z)); });
  unary("sgn",
        [](Tensor z) { return Times(z, Where(Equal(Magnitude(z), 0), 0, 1 / Magnitude(z))); });
  binary("mul.Tensor mul.Scalar", Times);
  binary("div.Tensor div.Scalar", [](Tensor a, Tensor b) { return Times(a, Reciprocal(b)); });
  binary("matmul mm bmm mv dot", [](Tensor a, Tensor b) { return Bilinear(a, b, MatMul); });
  t.Add("pow.Tensor_Scalar", "self exponent", [](Call& c) {
    if (c.Get("exponent").imaginary) Refuse("a complex exponent is not supported");
    return Raise(c.Self(), c.Float("exponent"));
  });
  return t;
}

}  // namespace

Tensor Conjugate(Tensor z) { return z.imaginary ? Complex(z, -ImaginaryPart(z)) : z; }

void AddComplex(Dispatcher& t) {
  const Dispatcher arithmetic = ComplexArithmetic();
  const std::set<std::string> linear = absl::StrSplit(kLinear, ' '),
                              aware = absl::StrSplit(kAware, ' ');
  // Wraps each converter that is in the table so far, so that none sees a complex tensor by
  // accident.
  for (const std::string& op : t.Operators()) {
    const size_t start = op.find("::") + 2;
    const std::string name = op.substr(start, op.find('.') - start);
    if (aware.contains(name) || op.starts_with("higher_order::")) continue;
    t.Add(op, "",
          [name, real = t.Find(op), complex = arithmetic.Find(op),
           is_linear = linear.contains(name)](Call& c) -> Results {
            if (!c.HasComplexArgument()) return real(c);
            if (is_linear) return OnEachPart(real, name, c);
            if (!complex) Refuse("it is not supported for complex numbers");
            return complex(c);
          });
  }
  t.Add("view_as_real view_as_real_copy", "self", [](Call& c) { return ToPairs(c.Self()); });
  t.Add("view_as_complex view_as_complex_copy", "self",
        [](Call& c) { return FromPairs(c.Self()); });
  t.Add("real", "self", [](Call& c) { return RealPart(c.Self()); });
  t.Add("imag", "self", [](Call& c) { return ImaginaryPart(c.Self()); });
  t.Add("conj _conj conj_physical _conj_physical", "self",
        [](Call& c) { return Conjugate(c.Self()); });
  t.Add("angle", "self", [](Call& c) {
    const Tensor x = ToFloat(c.Self());
    if (x.imaginary) return Angle(x);
    return Where(IsNan(x), x, Cast(Less(x, 0), x.dtype()) * std::numbers::pi);
  });
  t.Add("polar", "abs angle", [](Call& c) { return Polar(c.Get("abs"), c.Get("angle")); });
  t.Add("complex", "real imag", [](Call& c) {
    const Tensor real = c.Get("real"), imaginary = c.Get("imag");
    return Complex(Expand(real, {ShapeOf(imaginary)}), Expand(imaginary, {ShapeOf(real)}));
  });
}

}  // namespace cairn::exporter

// Elementwise arithmetic, comparisons and logic.
#include <cmath>
#include <numbers>

#include "absl/strings/ascii.h"
#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

using Unary = std::function<Tensor(Tensor)>;
using Binary = std::function<Tensor(Tensor, Tensor)>;

constexpr double kPi = std::numbers::pi;

Tensor IsNegative(Tensor x) { return Or(Less(x, 0), Less(1 / x, 0)); }  // Also -0.
Tensor Truncate(Tensor x) { return Where(Less(x, 0), Op("Ceil", {x}), Op("Floor", {x})); }

// The arguments `self` and `other` in their common type. PyTorch keeps a Python number in float32
// even beside float16, so float32 is used if the number is too large or too small for float16.
Tensors Operands2(const Call& c) {
  const Tensors in = {c.Self(), c.Get("other")};
  DType dtype = Promote(in);
  for (const Tensor x : in) {
    const Real size = std::abs(Known(x).value_or(kInfinity));
    if (dtype == DType::kFloat16 && x.is_number && size != 0 && (size > 6e4 || size < 1e-4)) {
      dtype = DType::kFloat32;
    }
  }
  return {Cast(in[0], dtype), Cast(in[1], dtype)};
}

// ONNX Runtime's Pow of integers goes through float64, which loses the low bits. It is still used
// for an exponent below 0 or above 63. There only the powers of 0, 1 and -1 can fit the type, and
// it gets those right.
Tensor PowerBySquaring(Tensor base, Tensor exponent) {
  Tensor product, square = base;
  for (int bit = 1; bit < 64; bit *= 2, square = square * square) {
    const Tensor factor = Where(Equal(Op("BitwiseAnd", {exponent, bit}), 0), 1, square);
    product = product ? product * factor : factor;
  }
  return Where(Or(Less(exponent, 0), Less(63, exponent)), Op("Pow", {base, exponent}), product);
}

Tensor Power(Tensor base, Tensor exponent) {
  const std::optional<Real> known = exponent.rank() == 0 ? Known(exponent) : std::nullopt;
  if (known == 1) return base;
  if (IsFloat(base.dtype())) {
    const Tensor power = known == 0.5 ? Op("Sqrt", {base}) : Op("Pow", {base, exponent});
    return known >= 1 ? power : WithExactSigmoids(power, false);
  }
  if (!known) return PowerBySquaring(base, exponent);
  if (*known < 1) return Op("Pow", {base, exponent});
  const auto count = static_cast<int64_t>(*known);
  const Tensor half = Power(base, base.builder().Scalar(base.dtype(), count / 2));  // NOLINT
  return count % 2 == 0 ? half * half : half * half * base;
}

Tensor Divide(Call& c) {
  const std::string mode = c.Text("rounding_mode");
  if (mode.empty() && !IsFloat(Promote({c.Self(), c.Get("other")}))) {
    return c.Get("self", DType::kFloat32) / c.Get("other", DType::kFloat32);
  }
  const Tensors in = Operands2(c);
  // This changes the nodes that make the divisor in place, so its result is not needed.
  WithExactSigmoids(in[1], false);
  if (mode == "floor") return FloorDivide(in[0], in[1]);
  return mode == "trunc" && IsFloat(in[0].dtype()) ? Truncate(in[0] / in[1]) : in[0] / in[1];
}

Tensor Clamp(Call& c) {
  const Tensors in = Promoted({c.Self(), c.Get("min"), c.Get("max")});
  const bool scalars = (!in[1] || in[1].rank() == 0) && (!in[2] || in[2].rank() == 0);
  if (scalars && in[1] && in[2]) return Clip(in[0], in[1], in[2]);
  // Clip would make an infinity finite on the side that has no bound.
  const Tensor raised = in[1] ? Max(in[0], in[1]) : in[0];
  return in[2] ? Min(raised, in[2]) : raised;
}

Tensor PowerOfTwo(Tensor exponent) { return Op("Pow", {2, exponent}); }

// As in PyTorch, a shift that is negative or too long moves every bit out.
Tensor ShiftLeft(Tensor x, Tensor bits) {
  const int highest_bit = std::ilogb(Highest(x.dtype()) - Lowest(x.dtype()));
  return Where(Or(Less(bits, 0), Less(highest_bit, bits)), 0, x * PowerOfTwo(bits));
}

Tensor ShiftRight(Tensor x, Tensor bits) {
  const Tensor leaves_sign = Or(Less(bits, 0), Less(std::ilogb(Highest(x.dtype())), bits));
  return Where(leaves_sign, 0 - Cast(Less(x, 0), x.dtype()),
               FloorDivide(x, PowerOfTwo(Where(leaves_sign, 0, bits))));
}

void AddUnary(Dispatcher& t) {
  const auto real = [&](std::string_view names, const Unary& f) {
    t.Add(names, "self", [f](Call& c) { return f(ToFloat(c.Self())); });
  };
  for (const std::string op : {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh",
                               "Exp", "Sigmoid", "Sin", "Sinh", "Tan", "Tanh"}) {
    real(absl::AsciiStrToLower(op), [op](Tensor x) { return Op(op, {x}); });
  }
  const auto root = [](Tensor x) { return WithExactSigmoids(Op("Sqrt", {x}), false); };
  real("sqrt", root);
  real("rsqrt", [root](Tensor x) { return Op("Reciprocal", {root(x)}); });
  real("reciprocal", [](Tensor x) { return Op("Reciprocal", {WithExactSigmoids(x, false)}); });
  real("log", [](Tensor x) { return Log(WithExactSigmoids(x)); });
  real("log2", [](Tensor x) { return Log(WithExactSigmoids(x)) / std::numbers::ln2; });
  real("log10", [](Tensor x) { return Log(WithExactSigmoids(x)) / std::numbers::ln10; });
  real("log1p", [](Tensor x) { return Log1p(WithExactSigmoids(x)); });
  real("expm1", Expm1);
  real("exp2", PowerOfTwo);
  real("frac", [](Tensor x) { return x - Truncate(x); });

  const std::pair<const char*, Unary> roundings[] = {
      {"ceil", [](Tensor x) { return Op("Ceil", {x}); }},
      {"floor", [](Tensor x) { return Op("Floor", {x}); }},
      {"round", [](Tensor x) { return Op("Round", {x}); }},
      {"trunc", Truncate}};
  for (const auto& [name, f] : roundings) {
    t.Add(name, "self",
          [f](Call& c) { return IsFloat(c.Self().dtype()) ? f(c.Self()) : c.Self(); });
  }
  t.Add("round.decimals", "self", [](Call& c) {
    const double scale = std::pow(10.0, std::abs(c.Float("decimals")));
    if (c.Int("decimals") < 0) return Op("Round", {c.Self() / scale}) * scale;
    return Op("Round", {c.Self() * scale}) / scale;
  });
  t.Add("abs", "self", [](Call& c) { return Op("Abs", {c.Self()}); });
  t.Add("neg _neg_view", "self", [](Call& c) { return -c.Self(); });
  t.Add("sign sgn", "self", [](Call& c) {
    return IsFloat(c.Self().dtype()) ? Where(IsNan(c.Self()), 0, Sign(c.Self())) : Sign(c.Self());
  });
  t.Add("square", "self", [](Call& c) { return c.Self() * c.Self(); });
  t.Add("signbit", "self", [](Call& c) { return IsNegative(ToFloat(c.Self())); });
  t.Add("isnan", "self", [](Call& c) { return IsNan(c.Self()); });
  t.Add("isinf", "self", [](Call& c) { return IsInfinite(c.Self()); });
  t.Add("isfinite", "self", [](Call& c) { return Not(Or(IsNan(c.Self()), IsInfinite(c.Self()))); });
  t.Add("logical_not", "self", [](Call& c) { return Not(c.Get("self", DType::kBool)); });
  t.Add("bitwise_not", "self", [](Call& c) {
    return Op(c.Self().dtype() == DType::kBool ? "Not" : "BitwiseNot", {c.Self()});
  });
}

void AddBinary(Dispatcher& t) {
  const auto plain = [&](std::string_view names, const Binary& f) {
    t.Add(names, "self other", [f](Call& c) {
      const Tensors in = Operands2(c);
      return f(in[0], in[1]);
    });
  };
  const auto both = [](const std::string& name) { return name + ".Tensor " + name + ".Scalar"; };
  const auto real = [&](std::string_view names, const Binary& f) {
    plain(names, [f](Tensor a, Tensor b) { return f(ToFloat(a), ToFloat(b)); });
  };
  for (const std::string name : {"add", "sub", "rsub"}) {
    t.Add(both(name), "self other alpha", [name](Call& c) {
      Tensors in = Operands2(c);
      if (name == "rsub") std::swap(in[0], in[1]);
      if (c.Has("alpha")) in[1] = in[1] * c.Get("alpha", in[1].dtype());
      return name == "add" ? in[0] + in[1] : in[0] - in[1];
    });
  }
  plain(both("mul"), [](Tensor a, Tensor b) { return a * b; });
  t.Add(both("div") + " div.Tensor_mode div.Scalar_mode " + both("true_divide"),
        "self other rounding_mode", Divide);
  plain("floor_divide floor_divide.Scalar", FloorDivide);
  plain(both("remainder") + " remainder.Scalar_Tensor", Remainder);
  plain(both("fmod"), [](Tensor a, Tensor b) {
    return IsFloat(a.dtype()) ? Op("Mod", {a, b}, {{"fmod", 1}}) : a - a / b * b;
  });
  plain("maximum max.other", Max);
  plain("fmax", [](Tensor a, Tensor b) { return Where(Or(IsNan(a), Less(a, b)), b, a); });
  plain("fmin", [](Tensor a, Tensor b) { return Where(Or(IsNan(a), Less(b, a)), b, a); });
  real("ldexp.Tensor", [](Tensor a, Tensor b) { return a * PowerOfTwo(b); });
  plain("minimum min.other", Min);
  t.Add("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", "self exponent", [](Call& c) {
    const Tensors in = Promoted({c.Self(), c.Get("exponent")});
    return Power(in[0], in[1]);
  });
  real("atan2", Atan2);
  t.Add("atan2.out", "self other", t.Find("aten::atan2"));
  real("hypot", Hypot);
  real(both("copysign"), [](Tensor a, Tensor b) {
    return Op("Abs", {a}) * (1 - Cast(IsNegative(b), a.dtype()) * 2);
  });
  real("logaddexp", LogAddExp);

  const std::pair<const char*, const char*> comparisons[] = {
      {"eq", "Equal"},   {"lt", "Less"},           {"le", "LessOrEqual"},
      {"gt", "Greater"}, {"ge", "GreaterOrEqual"}, {"ne", "Equal"}};
  for (const auto& [name, op] : comparisons) {
    t.Add(both(name), "self other", [op, negate = std::string_view(name) == "ne"](Call& c) {
      const Tensors in = Promoted({c.Self(), c.Get("other")});
      const Tensor result = Op(op, {in[0], in[1]});
      return negate ? Not(result) : result;
    });
  }
  for (const std::string op : {"And", "Or", "Xor"}) {
    const std::string name = absl::AsciiStrToLower(op);
    t.Add("logical_" + name, "self other", [op](Call& c) {
      return Op(op, {c.Get("self", DType::kBool), c.Get("other", DType::kBool)});
    });
    plain(
        both("bitwise_" + name) + " bitwise_" + name + ".Scalar_Tensor " + both("__" + name + "__"),
        [op](Tensor a, Tensor b) {
          return Op(a.dtype() == DType::kBool ? op : "Bitwise" + op, {a, b});
        });
  }
  const auto shifts = [&](const std::string& side, const std::string& letter) {
    const std::string name = "bitwise_" + side + "_shift";
    return name + ".Tensor " + name + ".Tensor_Scalar " + both("__" + letter + "shift__");
  };
  plain(shifts("left", "l"), ShiftLeft);
  plain(shifts("right", "r"), ShiftRight);
}

}  // namespace

Tensor Atan2(Tensor y, Tensor x) {
  const Tensor sign = 1 - Cast(IsNegative(y), y.dtype()) * 2;
  // Two zeros or two infinities have no quotient.
  const Tensor of_equals = Where(Equal(y, 0), y, Sign(y) * Sign(x));
  const Tensor angle = Op("Atan", {Where(Equal(Op("Abs", {y}), Op("Abs", {x})), of_equals, y / x)});
  return angle + Cast(IsNegative(x), y.dtype()) * sign * kPi;
}

// It squares only the ratio of the two, which can neither overflow nor matter if it underflows.
Tensor Hypot(Tensor a, Tensor b) {
  const Tensor x = Op("Abs", {a}), y = Op("Abs", {b}), larger = Max(x, y);
  const Tensor ratio = Where(Equal(x, y), 1, Min(x, y) / larger);
  return Where(Or(IsInfinite(a), IsInfinite(b)), kInfinity,
               larger * Op("Sqrt", {1 + ratio * ratio}));
}

// log(1 + x), also for a tiny x. The factor x / ((1 + x) - 1) undoes the rounding of 1 + x.
Tensor Log1p(Tensor x) {
  const Tensor sum = x + 1;
  const Tensor factor = Where(Less(x, 1), x / (sum - 1), 1);
  return Where(Equal(sum, 1), x, Op("Log", {sum}) * factor);
}

// exp(x) - 1, as tanh(x / 2) (exp(x) + 1), which loses no digits near zero.
Tensor Expm1(Tensor x) { return Op("Tanh", {x * 0.5}) * (Op("Exp", {x}) + 1); }

Tensor LogAddExp(Tensor a, Tensor b) {
  const Tensor gap = Where(Equal(a, b), 0, Op("Abs", {a - b}));  // Infinities may be equal.
  return Max(a, b) + Log1p(Op("Exp", {-gap}));
}

void AddArithmetic(Dispatcher& t) {
  AddUnary(t);
  AddBinary(t);
  t.Add("clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor", "self min max", Clamp);
  t.Add("clamp_max clamp_max.Tensor", "self max", Clamp);
  t.Add("where.self where.ScalarSelf where.ScalarOther where.Scalar", "condition self other",
        [](Call& c) {
          const Tensors in = Promoted({c.Self(), c.Get("other")});
          return Where(c.Get("condition", DType::kBool), in[0], in[1]);
        });
  t.Add("masked_fill.Scalar masked_fill.Tensor", "self mask value", [](Call& c) {
    return Where(c.Get("mask", DType::kBool), c.Get("value", c.Self().dtype()), c.Self());
  });
  const auto fake_quantize = [](Call& c) {
    const Tensor x = Widened(c.Self());
    const auto per_channel = [&](const char* name) {
      const Tensor it = c.Get(name, x.dtype());
      return c.Has("axis") ? AlongAxis(it, c.Axis("axis"), x.rank()) : Item(it);
    };
    const Tensor scale = per_channel("scale"), zero = per_channel("zero_point");
    const Tensor level = Op("Round", {x * (1 / scale)}) + zero;
    return (Op("Clip", {level, c.Int("quant_min"), c.Int("quant_max")}) - zero) * scale;
  };
  t.Add(
      "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams "
      "fake_quantize_per_tensor_affine_cachemask",
      "self scale zero_point quant_min quant_max", fake_quantize);
  t.Add("fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask",
        "self scale zero_point axis quant_min quant_max", fake_quantize);
  t.Add("lerp.Scalar lerp.Tensor", "self end weight", [](Call& c) {
    const Tensors in = Promoted({c.Self(), c.Get("end"), c.Get("weight")});
    // From the nearer end, so that a weight of 1 gives that end exactly.
    const Tensor gap = in[1] - in[0], is_early = Less(Abs(in[2]), 0.5);
    if (const std::optional<Real> early = in[2].rank() == 0 ? Known(is_early) : std::nullopt) {
      return *early != 0 ? in[0] + gap * in[2] : in[1] - gap * (1 - in[2]);
    }
    return Where(is_early, in[0] + gap * in[2], in[1] - gap * (1 - in[2]));
  });
}

}  // namespace cairn::exporter

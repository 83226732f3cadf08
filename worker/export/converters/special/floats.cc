// The parts and the neighbours of floating-point numbers. Before opset 26 ONNX cannot read their
// bits, but scaling by a power of two is exact.
#include <cmath>

#include "worker/export/converters/special/special.h"

namespace cairn::exporter {
namespace {

// In two halves, since the power itself may be beyond float64.
Tensor TimesPowerOfTwo(Tensor x, Tensor exponent) {
  const Tensor half = Floor(exponent * 0.5);
  return x * Op("Pow", {2, half}) * Op("Pow", {2, exponent - half});
}

Tensors MantissaAndExponent(Tensor x) {
  const Tensor is_plain = And(Less(0, Abs(x)), Less(Abs(x), kInfinity));
  // The root keeps the logarithm from denormal numbers. The guess may be off by one.
  const Tensor guess = Where(is_plain, Floor(Log(Sqrt(Abs(x))) * (2 / std::numbers::ln2)) + 1, 0);
  const Tensor size = Abs(TimesPowerOfTwo(x, -guess));
  const Tensor exponent =
      Where(is_plain, guess + Doubles(AtMost(1, size)) - Doubles(Less(size, 0.5)), 0);
  return {TimesPowerOfTwo(x, -exponent), exponent};
}

Tensor NextAfter(Call& c) {
  const Tensors in = Promoted({c.Self(), c.Get("other")});
  const DType dtype = in[0].dtype();
  const auto by_type = [&](int float64, int float32, int bfloat16, int float16) {
    return dtype == DType::kFloat64    ? float64
           : dtype == DType::kFloat32  ? float32
           : dtype == DType::kBFloat16 ? bfloat16
                                       : float16;
  };
  const int digits = by_type(53, 24, 8, 11), highest = by_type(1024, 128, 128, 16);
  const Real largest = std::ldexp(1 - std::ldexp(1.0L, -digits), highest);
  const Tensor x = Doubles(in[0]), goal = Doubles(in[1]), rises = Less(x, goal);
  const Tensors parts = MantissaAndExponent(x);
  // Below a power of two, numbers lie half as far apart.
  const Tensor is_finer = Where(rises, Equal(parts[0], -0.5), Equal(parts[0], 0.5));
  const Tensor exponent = Where(Equal(x, 0), -kInfinity, parts[1] - Doubles(is_finer));
  const Tensor gap = Op("Pow", {2, Max(exponent, 3 - highest) - digits});
  const Tensor next =
      Where(IsInfinite(x), Max(Min(x, largest), -largest), x + Where(rises, gap, -gap));
  return Where(Or(rises, Less(goal, x)), next, Max(x, goal));  // Which is NaN if either is.
}

}  // namespace

void AddFloatParts(Dispatcher& t) {
  t.Add("frexp.Tensor", "self", [](Call& c) { return MantissaAndExponent(Doubles(c.Self())); });
  t.Add("nextafter", "self other", NextAfter);
}

}  // namespace cairn::exporter

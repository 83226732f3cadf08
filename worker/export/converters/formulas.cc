#include "worker/export/converters/formulas.h"

#include "worker/export/loops.h"

namespace cairn::exporter {

Tensor IsNan(Tensor x) { return IsFloat(x.dtype()) ? Op("IsNaN", {x}) : Not(Equal(x, x)); }
Tensor IsInfinite(Tensor x) { return Op("IsInf", {Widened(x)}); }

Tensor AnyAlong(Tensor mask, const Ints& axes, bool keep) {
  return Less(0, Reduce("Sum", Cast(mask, DType::kFloat32), axes, keep));
}

Tensor AnyOf(Tensor mask) { return AnyAlong(mask, Iota(0, mask.rank())); }

void RequireAll(Tensor mask, const std::string& message) {
  mask.builder().Require(Not(AnyOf(Not(mask))), message);
}

Tensor LargestCount(Tensor counts) {
  return Longs(Max(Reduce("Max", Doubles(counts), Iota(0, counts.rank())), 0));
}

Tensor RunningSum(Tensor x, int64_t axis) {
  return Op("CumSum", {x, x.builder().Scalar(DType::kInt64, x.Axis(axis))});
}

Tensor PlaceOfMax(Tensor x, int64_t axis, bool keep) {
  return Op("ArgMax", {x}, {{"axis", x.Axis(axis)}, {"keepdims", int64_t{keep}}});
}

Tensor TakeAlong(Tensor x, Tensor places, int64_t axis) {
  return Op("GatherElements", {x, places}, {{"axis", x.Axis(axis)}});
}

Tensor Collect(const Operand& size, Real start, Tensor places, Tensor values,
               const char* reduction) {
  const Tensor empty = Full(values.builder(), {size}, values.dtype(), start);
  return Op("ScatterElements", {empty, places, values}, {{"reduction", reduction}});
}

Tensor ExtremeOrNan(const std::string& op, Tensor x, const Ints& axes, bool keep) {
  const Tensor extreme = Reduce(op, x, axes, keep);
  if (!IsFloat(x.dtype()) || axes.empty()) return extreme;
  // The sum of the magnitudes is NaN only if an element is. In a plain sum, infinities could
  // cancel.
  const Tensor magnitude = Reduce("L1", x, axes, keep);
  return Where(IsNan(magnitude), magnitude, extreme);
}

Tensor PlaceOfExtreme(const std::string& op, Tensor x, int axis, bool keep, bool last_nan) {
  Attributes attributes = {{"axis", axis}, {"keepdims", int64_t{keep}}};
  const Tensor place = Op("Arg" + op, {x}, attributes);
  if (!IsFloat(x.dtype())) return place;
  attributes.push_back({"select_last_index", int64_t{last_nan}});
  const auto with_nan = [&] {
    const Tensor of_nan = Op("ArgMax", {Cast(IsNan(x), DType::kFloat32)}, attributes);
    return Where(IsNan(Reduce("L1", x, {axis}, keep)), of_nan, place);
  };
  // Looking for NaN takes twice as long as the operator, and one sum shows that there is none.
  return IfElse(IsNan(Reduce("Sum", x, Iota(0, x.rank()))), with_nan, [&] { return place; });
}

Tensors Ranked(Tensor x, int axis, Tensor count, bool largest) {
  Builder& builder = x.builder();
  if (x.rank() == 0) return {x, builder.Scalar(DType::kInt64, 0)};
  // ONNX Runtime's TopK has no defined order for NaN. So NaN is sorted as infinity, and a true
  // infinity as the largest finite float64.
  const bool is_float = IsFloat(x.dtype());
  const Tensor keys =
      is_float ? Where(IsNan(x), kInfinity, Min(Doubles(x), std::numeric_limits<double>::max()))
               : x;
  // TopK also ends the process if another axis is empty and the count is not 0. It is then asked
  // for no elements, and its empty results are padded to the right shape.
  Ints others = Iota(0, x.rank());
  std::erase(others, axis);
  const Tensor wanted = Pack(builder, {count}), has_rows = Min(Count(x, others), 1);
  Tensors top = Ops("TopK", {keys, Known(has_rows) == 1 ? wanted : wanted * has_rows},
                    {{"axis", axis}, {"largest", int64_t{largest}}}, 2);
  Operands after(x.rank() - axis, 0);
  const Operands before = after;
  if (Known(has_rows) != 1) after[0] = wanted - wanted * has_rows;
  for (Tensor& it : top) {
    it->shape = x.shape();
    it->shape->at(axis) = builder.UnknownDim();
    it = Pad(it, before, after);
    it->shape = x.shape();
    it->shape->at(axis) =
        Known(wanted) ? Dim{static_cast<int64_t>(*Known(wanted))} : builder.UnknownDim();
  }
  return {is_float ? TakeAlong(x, top[1], axis) : top[0], top[1]};
}

}  // namespace cairn::exporter

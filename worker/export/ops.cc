#include "worker/export/ops.h"

#include <algorithm>
#include <cmath>

#include "worker/export/constants.h"

namespace cairn::exporter {
namespace {

// Makes constants of the operands that are numbers or lists of integers.
Tensors Resolve(const Operands& operands) {
  const auto first = std::ranges::find_if(operands, [](auto& it) { return it.tensor.value; });
  if (first == operands.end()) Refuse("a tensor that it needs is None");
  Builder& builder = first->tensor.builder();
  Tensors tensors;
  for (const Operand& it : operands) {
    tensors.push_back(it.number     ? builder.Scalar(first->tensor.dtype(), *it.number)
                      : it.integers ? builder.Vector(*it.integers)
                                    : it.tensor);
  }
  return tensors;
}

// Leaves out an operation whose second operand changes nothing.
Tensor Arithmetic(const char* op, const Operand& a, const Operand& b, Real neutral) {
  const bool scalar = b.tensor && b.tensor->data && b.tensor.rank() == 0;
  if (a.tensor && (scalar ? Known(b.tensor) : b.number) == neutral) return {a.tensor.value};
  return Op(op, {a, b});
}

// Up to version 1.26, ONNX Runtime's Max, Min, Clip, Sign, ReduceMax and ReduceMin compare the
// lower halves of int64 as signed numbers, and so take 2**31 for less than 0. They do so only in
// vector code, which a single number, such as a size, never reaches.
bool IsInt64Vector(Tensor x) {
  const std::optional<Ints> shape = FixedShape(*x.value);
  return x.dtype() == DType::kInt64 && (!shape || Product(*shape) > 1);
}

// Reduces with ArgMax or ArgMin, which avoids the fault above. `op` is "Max" or "Min". The reduced
// axes are kept.
Tensor ExtremeByIndex(const std::string& op, Tensor x, const Ints& axes) {
  for (const int64_t axis : axes) {
    x = Op("GatherElements", {x, Op("Arg" + op, {x}, {{"axis", axis}})}, {{"axis", axis}});
  }
  return x;
}

}  // namespace

Tensors Ops(std::string op, const Operands& inputs, Attributes attributes, int outputs) {
  Node node{.op = std::move(op), .attributes = std::move(attributes)};
  Builder* builder = nullptr;
  for (const Tensor input : Resolve(inputs)) {
    if (input.imaginary != nullptr) Refuse("it is not supported for complex numbers");
    if (input) builder = input->builder;
    node.inputs.push_back(input.value);
  }
  while (node.inputs.back() == nullptr) node.inputs.pop_back();
  return builder->Add(std::move(node), outputs);
}

Tensor Op(std::string op, const Operands& inputs, Attributes attributes) {
  return Ops(std::move(op), inputs, std::move(attributes), 1)[0];
}

std::optional<Real> Known(Tensor x) {
  if (!x || !x->data || Product(*FixedShape(*x.value)) != 1) return std::nullopt;
  return ElementOf(*x.value, 0);
}

Tensor Cast(Tensor x, DType dtype) {
  if (!x) return x;
  if (x.imaginary) return Complex(Cast(RealPart(x), dtype), Cast(ImaginaryPart(x), dtype));
  return x.builder().Cast(x, dtype);
}

Tensor ToFloat(Tensor x) { return IsFloat(x.dtype()) ? x : Cast(x, DType::kFloat32); }
Tensor Widened(Tensor x) { return x.dtype() == DType::kFloat64 ? x : Cast(x, DType::kFloat32); }

Tensor operator+(const Operand& a, const Operand& b) { return Arithmetic("Add", a, b, 0); }
Tensor operator-(const Operand& a, const Operand& b) { return Arithmetic("Sub", a, b, 0); }
Tensor operator*(const Operand& a, const Operand& b) { return Arithmetic("Mul", a, b, 1); }
Tensor operator/(const Operand& a, const Operand& b) { return Arithmetic("Div", a, b, 1); }
Tensor operator-(Tensor x) { return Op("Neg", {x}); }

Tensor Remainder(const Operand& a, const Operand& b) {
  const Tensors in = Resolve({a, b});
  // For floats ONNX has only C's fmod, whose result has the sign of `a` and must be corrected.
  if (!IsFloat(in[0].dtype())) return Op("Mod", {in[0], in[1]});
  const Tensor rest = Op("Mod", {in[0], in[1]}, {{"fmod", 1}});
  return Where(Less(rest * Op("Sign", {in[1]}), 0), rest + in[1], rest);
}

Tensor FloorDivide(const Operand& a, const Operand& b) {
  const Tensors in = Resolve({a, b});
  if (!IsFloat(in[0].dtype())) {
    if (Known(in[1]) == 1) return a / b;
    if (in[0].dtype() == DType::kInt64 && !IsInt64Vector(in[0])) return (a - Remainder(a, b)) / b;
    // Subtracting the remainder first would overflow near the type's lowest value.
    const Tensor quotient = a / b;
    return quotient - Cast(Not(Equal(a - quotient * b, Remainder(a, b))), quotient.dtype());
  }
  // Flooring the rounded quotient would make 1 // 0.1 ten.
  const Tensor rest = Op("Mod", {in[0], in[1]}, {{"fmod", 1}});
  const Tensor borrow = Cast(Less(rest * Op("Sign", {in[1]}), 0), rest.dtype());
  return Where(Equal(in[1], 0), a / b, Op("Round", {(a - rest) / b}) - borrow);
}

Tensor Min(const Operand& a, const Operand& b) {
  const Tensors in = Resolve({a, b});
  if (std::ranges::none_of(in, IsInt64Vector)) return Op("Min", {in[0], in[1]});
  return Where(Less(in[1], in[0]), in[1], in[0]);
}

Tensor Max(const Operand& a, const Operand& b) {
  const Tensors in = Resolve({a, b});
  if (std::ranges::none_of(in, IsInt64Vector)) return Op("Max", {in[0], in[1]});
  return Where(Less(in[0], in[1]), in[1], in[0]);
}

Tensor Clip(Tensor x, const Operand& low, const Operand& high) {
  return IsInt64Vector(x) ? Min(Max(x, low), high) : Op("Clip", {x, low, high});
}

Tensor Sign(Tensor x) {
  if (!IsInt64Vector(x)) return Op("Sign", {x});
  return Cast(Less(0, x), DType::kInt64) - Cast(Less(x, 0), DType::kInt64);
}

Tensor Less(const Operand& a, const Operand& b) { return Op("Less", {a, b}); }
Tensor Equal(const Operand& a, const Operand& b) { return Op("Equal", {a, b}); }
Tensor Not(Tensor x) { return Op("Not", {x}); }
Tensor And(Tensor a, Tensor b) { return Op("And", {a, b}); }
Tensor Or(Tensor a, Tensor b) { return Op("Or", {a, b}); }

Tensor Where(Tensor condition, const Operand& a, const Operand& b) {
  const Tensors in = Resolve({a, b});
  return Op("Where", {condition, in[0], in[1]});
}

Real Highest(DType dtype) {
  if (IsFloat(dtype)) return kInfinity;
  if (dtype == DType::kBool) return 1;
  return std::ldexp(Real{1}, 8 * formats::InfoOf(dtype).size - (dtype != DType::kUInt8)) - 1;
}

Real Lowest(DType dtype) {
  return dtype == DType::kBool || dtype == DType::kUInt8 ? 0 : -Highest(dtype) - 1;
}

Tensor ShapeOf(Tensor x, int from, std::optional<int> to) {
  const int start = x.Axis(from), end = to ? x.Axis(*to) : x.rank();
  Ints fixed;
  for (int axis = start; axis < end; ++axis) fixed.push_back(x.dim(axis).fixed);
  if (std::ranges::count(fixed, -1) == 0) return x.builder().Vector(fixed);
  return Op("Shape", {RealPart(x)}, {{"start", start}, {"end", end}});
}

Tensor Size(Tensor x, int64_t axis) { return ShapeOf(x, x.Axis(axis), x.Axis(axis) + 1); }

Tensor Count(Tensor x, const Ints& axes) {
  int64_t fixed = 1;
  Tensor varying;
  for (const int64_t axis : axes) {
    if (x.dim(axis).fixed >= 0) {
      fixed *= x.dim(axis).fixed;
    } else {
      varying = varying ? varying * Size(x, axis) : Size(x, axis);
    }
  }
  return varying ? varying * fixed : x.builder().Vector({fixed});
}

Tensor Pack(Builder& builder, const Operands& sizes) {
  Tensors parts;
  Ints run;
  for (const Operand& size : sizes) {
    if (size.number) {
      run.push_back(static_cast<int64_t>(*size.number));
    } else if (size.integers || size.tensor->data) {
      const Ints more = size.integers ? *size.integers : IntegersOf(*size.tensor.value);
      run.insert(run.end(), more.begin(), more.end());
    } else {
      if (!run.empty()) parts.push_back(builder.Vector(std::exchange(run, {})));
      const Tensor part = Cast(size.tensor, DType::kInt64);
      parts.push_back(part.rank() == 0 ? Unsqueeze(part, {0}) : part);
    }
  }
  if (!run.empty() || parts.empty()) parts.push_back(builder.Vector(run));
  return Concat(parts, 0);
}

Tensor Item(Tensor x) { return Squeeze(x, Iota(0, x.rank())); }

Ints Iota(int64_t from, int64_t to) {
  Ints numbers;
  for (int64_t i = from; i < to; ++i) numbers.push_back(i);
  return numbers;
}

Tensor Range(Tensor count) {
  const Tensor range = Op("Range", {0, Item(count), 1});
  if (count->sizes && !range->data) range->shape = count->sizes;
  return range;
}

Tensor Full(Builder& builder, const Operands& sizes, DType dtype, Real element) {
  return Expand(builder.Scalar(dtype, element), sizes);
}

Tensor FullLike(Tensor x, Real element) {
  return Full(x.builder(), {ShapeOf(x)}, x.dtype(), element);
}

Tensor Reshape(Tensor x, const Operands& sizes) {
  return Op("Reshape", {x, Pack(x.builder(), sizes)}, {{"allowzero", 1}});
}

Tensor Flatten(Tensor x, int from, int to) {
  if (x.rank() == 0) return Unsqueeze(x, {0});
  const int first = x.Axis(from), end = x.Axis(to) + 1;
  if (end - first == 1) return x;
  return Reshape(x, {ShapeOf(x, 0, first), Count(x, Iota(first, end)), ShapeOf(x, end)});
}

Tensor Expand(Tensor x, const Operands& sizes) {
  const Tensor expanded = Op("Expand", {x, Pack(x.builder(), sizes)});
  // ONNX Runtime drops an Expand whose only work is to turn a size of 1 into 0.
  const std::optional<Ints> shape = FixedShape(*expanded.value);
  return shape && Product(*shape) == 0 ? x.builder().Numbers(x.dtype(), *shape, {}) : expanded;
}

Tensor Unsqueeze(Tensor x, const Ints& axes) {
  return axes.empty() ? x : Op("Unsqueeze", {x, axes});
}

Tensor Squeeze(Tensor x, const Ints& axes) { return axes.empty() ? x : Op("Squeeze", {x, axes}); }

Tensor AlongAxis(Tensor vector, int axis, int rank) {
  return Unsqueeze(vector, Iota(1, rank - axis));
}

Tensor Permute(Tensor x, const Ints& order) {
  return std::ranges::is_sorted(order) ? x : Op("Transpose", {x}, {{"perm", order}});
}

Tensor SwapAxes(Tensor x, int64_t a, int64_t b) {
  if (x.rank() < 2) return x;
  Ints order = Iota(0, x.rank());
  std::swap(order.at(x.Axis(a)), order.at(x.Axis(b)));
  return Permute(x, order);
}

Tensor MoveAxis(Tensor x, int64_t from, int64_t to) {
  Ints order = Iota(0, x.rank());
  std::erase(order, x.Axis(from));
  order.insert(order.begin() + x.Axis(to), x.Axis(from));
  return Permute(x, order);
}

Tensor Slice(Tensor x, int64_t axis, const Operand& start, const Operand& end, int64_t step) {
  Builder& builder = x.builder();
  const Tensor from = Pack(builder, {start}), to = Pack(builder, {end});
  if (Known(from) == 0 && Known(to) == kEnd && step == 1) return x;
  const Tensor steps = step == 1 ? Tensor() : builder.Vector({step});
  const Tensor part = Op("Slice", {x, from, to, Ints{x.Axis(axis)}, steps});
  if (!from->data || !to->data) {
    part->shape = x.shape();
    part->shape->at(x.Axis(axis)) = builder.UnknownDim();
  }
  return part;
}

Tensor Flip(Tensor x, int64_t axis) {
  const Tensor flipped = Slice(x, axis, -1, -kEnd, -1);
  flipped->shape = x.shape();
  return flipped;
}

Tensor Gather(Tensor x, Tensor indices, int64_t axis) {
  if (indices.dtype() != DType::kInt32) indices = Cast(indices, DType::kInt64);
  return Op("Gather", {x, indices}, {{"axis", axis}});
}

Tensor Select(Tensor x, int64_t axis, int64_t index) {
  return Gather(x, x.builder().Scalar(DType::kInt64, index), axis);
}

Tensor Concat(const Tensors& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  return Op("Concat", {parts.begin(), parts.end()}, {{"axis", axis}});
}

Tensor Stack(Tensors parts, int64_t axis) {
  for (Tensor& part : parts) part = Unsqueeze(part, {axis});
  return Concat(parts, axis);
}

Tensor Pad(Tensor x, const Operands& before, const Operands& after, const Operand& fill,
           const std::string& mode) {
  const size_t kept = x.rank() - before.size();
  Operands all(2 * x.rank(), 0);
  std::ranges::copy(before, all.begin() + kept);
  std::ranges::copy(after, all.begin() + x.rank() + kept);
  const Tensor amounts = Pack(x.builder(), all);
  if (amounts->data && IntegersOf(*amounts.value) == Ints(all.size(), 0)) return x;
  const Tensor padded = Op("Pad", {x, amounts, fill}, {{"mode", mode}});
  if (!padded->shape) {
    padded->shape = x.shape();
    for (int i = kept; i < x.rank(); ++i) padded->shape->at(i) = x.builder().UnknownDim();
  }
  std::copy_n(x.shape().begin(), kept, padded->shape->begin());
  return padded;
}

Tensor Windows(Tensor x, int64_t axis, const Operand& size, const Operand& step, int64_t dilation) {
  const Tensor width = Pack(x.builder(), {size});
  const Tensor count = (Size(x, axis) - (width - 1) * dilation - 1) / step + 1;
  return Gather(x, Unsqueeze(Range(count) * step, {1}) + Range(width) * dilation, axis);
}

Tensor Reduce(const std::string& op, Tensor x, const Ints& axes, bool keep) {
  if (axes.empty()) return x;
  // ONNX Runtime ignores a negative axis if the tensor is empty.
  Ints positive;
  for (const int64_t axis : axes) positive.push_back(x.Axis(axis));
  if ((op == "Max" || op == "Min") && IsInt64Vector(x)) {
    return Squeeze(ExtremeByIndex(op, x, positive), keep ? Ints() : positive);
  }
  // The mean of nothing is NaN in PyTorch, and 0 in ONNX Runtime.
  const auto may_be_empty = [&](int64_t axis) { return x.dim(axis).fixed <= 0; };
  if (op == "Mean" && std::ranges::any_of(positive, may_be_empty)) {
    const Tensor sum = Reduce("Sum", Widened(x), positive, keep);
    return Cast(sum / Cast(Item(Count(x, positive)), sum.dtype()), x.dtype());
  }
  return Op("Reduce" + op, {x, positive}, {{"keepdims", int64_t{keep}}});
}

Tensors Scan(const Tensors& states, const Tensors& sequences,
             const std::function<Tensors(const Tensors&)>& step) {
  Builder& builder = sequences.at(0).builder();
  Tensors inner;
  Operands inputs(states.begin(), states.end());
  for (const Tensor it : states) inner.push_back(builder.NewValue("state", it.dtype(), it.shape()));
  for (const Tensor it : sequences) {
    inputs.emplace_back(it);
    inner.push_back(
        builder.NewValue("row", it.dtype(), Shape(it.shape().begin() + 1, it.shape().end())));
  }
  Graph* body = builder.Subgraph(inner, [&] { return step(inner); });
  const Tensors results =
      Ops("Scan", inputs, {{"body", body}, {"num_scan_inputs", std::ssize(sequences)}},
          static_cast<int>(body->outputs.size()));
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor like = i < states.size() ? states[i] : Tensor{body->outputs[i]};
    results[i]->dtype = like.dtype();
    results[i]->shape = like.shape();
    if (i < states.size()) continue;
    results[i]->shape->insert(results[i]->shape->begin(), sequences[0].dim(0));
  }
  return results;
}

Tensor Complex(Tensor real, Tensor imaginary) {
  // The parts of a number that was cast to bool: it is true unless both were zero.
  if (real.dtype() == DType::kBool) return Or(real, imaginary);
  return {real.value, imaginary.value};
}

Tensor RealPart(Tensor x) { return {x.value, nullptr, x.is_number}; }

Tensor ImaginaryPart(Tensor x) {
  return {x.imaginary ? x.imaginary : FullLike(x, 0).value, nullptr, x.is_number};
}

Tensor ToPairs(Tensor x) { return Stack({RealPart(x), ImaginaryPart(x)}, x.rank()); }
Tensor FromPairs(Tensor pairs) { return Complex(Select(pairs, -1, 0), Select(pairs, -1, 1)); }

}  // namespace cairn::exporter

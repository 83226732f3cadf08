// Python's numbers: sizes, arithmetic on them, and assertions.
#include <algorithm>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

Tensor AsNumber(Tensor x) { return {x.value, x.imaginary, true}; }

Tensor OfOne(std::string_view name, Tensor x) {
  const bool real = IsFloat(x.dtype());
  const auto whole = [&](const char* op) { return Cast(real ? Op(op, {x}) : x, DType::kInt64); };
  if (name == "pos") return x;
  if (name == "not") return Not(Cast(x, DType::kBool));
  if (name == "neg") return -x;
  if (name == "abs") return Op("Abs", {x});
  if (name == "float") return Cast(x, DType::kFloat64);
  if (name == "sqrt") return Op("Sqrt", {Cast(x, DType::kFloat64)});
  if (name == "floor") return whole("Floor");
  if (name == "ceil") return whole("Ceil");
  if (name == "round") return whole("Round");
  if (name == "trunc" || name == "int") return Cast(x, DType::kInt64);
  return {};
}

Tensor OfTwo(std::string_view name, Tensor a, Tensor b) {
  static const std::map<std::string_view, const char*> direct = {
      {"add", "Add"}, {"sub", "Sub"},        {"mul", "Mul"},    {"truediv", "Div"},
      {"min", "Min"}, {"max", "Max"},        {"pow", "Pow"},    {"eq", "Equal"},
      {"lt", "Less"}, {"le", "LessOrEqual"}, {"gt", "Greater"}, {"ge", "GreaterOrEqual"}};
  if (name == "and" || name == "or") {
    const std::string op = name == "and" ? "And" : "Or";
    if (a.dtype() == DType::kBool && b.dtype() == DType::kBool) return Op(op, {a, b});
    return Op("Bitwise" + op, {Cast(a, DType::kInt64), Cast(b, DType::kInt64)});
  }
  const bool real = IsFloat(a.dtype()) || IsFloat(b.dtype()) || name == "truediv" ||
                    (name == "pow" && Known(b).value_or(0) < 0);
  a = Cast(a, real ? DType::kFloat64 : DType::kInt64);
  b = Cast(b, a.dtype());
  if (direct.contains(name)) return Op(direct.at(name), {a, b});
  if (name == "ne") return Not(Equal(a, b));
  if (name == "mod") return Remainder(a, b);
  if (name == "lshift") return a * Op("Pow", {2, b});
  if (name == "rshift") return FloorDivide(a, Op("Pow", {2, b}));
  return name == "floordiv" ? FloorDivide(a, b) : Tensor();
}

const graph::ValueInfo& LayoutOf(const Call& c) {
  const graph::ValueInfo* info = c.ArgumentInfo(0);
  if (info == nullptr) Refuse("the strides of its argument are not known");
  return *info;
}

Tensor IsContiguous(Call& c) {
  if (c.Int("memory_format", 0) != 0) Refuse("only the contiguous memory format is supported");
  const Tensor x = c.Self();
  Tensor result = c.builder.Scalar(DType::kBool, 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Tensor stride = c.context.Compute(LayoutOf(c).strides[axis]);
    const Tensor dense = Equal(stride, Count(x, Iota(axis + 1, x.rank())));
    result = And(result, Item(Or(dense, Equal(Size(x, axis), 1))));
  }
  return AsNumber(result);
}

// What follows "the model requires". PyTorch words its own as "Runtime assertion failed for
// expression u0 >= 1 on node 'ge'".
std::string Assertion(std::string_view message) {
  if (absl::ConsumePrefix(&message, "Runtime assertion failed for expression ")) {
    return std::string(message.substr(0, message.rfind(" on node ")));
  }
  absl::ConsumePrefix(&message, "the model was captured only for ");
  return std::string(message.empty() ? "an assertion" : message);
}

}  // namespace

Tensor SizeOperator(std::string_view name, Tensors operands) {
  Tensor result;
  if (operands.size() == 1) result = OfOne(name, operands[0]);
  if (operands.size() == 2) result = OfTwo(name, operands[0], operands[1]);
  if (operands.size() == 3 && name == "ite") {
    result = Where(operands[0], operands[1], Cast(operands[2], operands[1].dtype()));
  }
  if (!result) Refuse("'", name, "' of ", operands.size(), " sizes is not supported");
  return AsNumber(result);
}

void AddSizes(Dispatcher& t) {
  for (const std::string_view name :
       absl::StrSplit("add sub mul truediv floordiv mod pow lshift rshift min max eq ne lt le gt "
                      "ge and or not neg pos abs sqrt floor ceil trunc round int float ite",
                      ' ')) {
    t.Add(absl::StrCat("size::", name), "a b c", [name](Call& c) {
      Tensors operands = {c.Get("a"), c.Get("b"), c.Get("c")};
      while (!operands.empty() && !operands.back()) operands.pop_back();  // As in round(x, None).
      return SizeOperator(name, operands);
    });
  }
  t.Add("size::sum", "terms", [](Call& c) {
    Tensor sum = c.builder.Scalar(DType::kInt64, 0);
    for (const Tensor term : c.List("terms")) sum = term + sum;
    return AsNumber(sum);
  });
  t.Add("size::complex", "real imag",
        [](Call& c) { return AsNumber(Complex(c.Get("real"), c.Get("imag"))); });
  t.Add("sym_size.int", "self dim",
        [](Call& c) { return AsNumber(Item(Size(c.Self(), c.Int("dim")))); });
  t.Add("sym_numel", "self",
        [](Call& c) { return AsNumber(Item(Count(c.Self(), Iota(0, c.Self().rank())))); });
  t.Add("sym_stride.int", "self dim",
        [](Call& c) { return c.context.Compute(LayoutOf(c).strides.at(c.Axis("dim"))); });
  t.Add("sym_storage_offset", "self",
        [](Call& c) { return c.context.Compute(LayoutOf(c).storage_offset); });
  t.Add("sym_is_contiguous", "self memory_format", IsContiguous);
  t.Add("_shape_as_tensor", "self", [](Call& c) { return ShapeOf(c.Self()); });
  t.Add("item _local_scalar_dense", "self", [](Call& c) { return AsNumber(Item(c.Self())); });
  t.Add("is_nonzero", "self", [](Call& c) { return AsNumber(Item(c.Get("self", DType::kBool))); });

  t.Add("_is_all_true", "self", [](Call& c) {
    const Tensor wrong = Cast(Not(c.Self()), DType::kFloat32);
    return Equal(Reduce("Sum", wrong, Iota(0, wrong.rank())), 0);
  });
  t.Add("_assert_scalar _assert_async _assert_async.msg", "self assert_msg", [](Call& c) {
    c.builder.Require(c.Get("self", DType::kBool), Assertion(c.Text("assert_msg")));
    return Results();
  });
  t.Add("sym_constrain_range sym_constrain_range_for_size", "size min max", [](Call& c) {
    for (const auto& [bound, op] : {std::pair{"min", "ge"}, {"max", "le"}}) {
      if (!c.Has(bound)) continue;
      c.builder.Require(
          SizeOperator(op, {c.Get("size"), c.Get(bound)}),
          absl::StrCat("the ", bound, " of ", c.Get("size")->name, " to be ", c.Int(bound)));
    }
    return Results();
  });
  // It is about types, which are fixed here, and about devices and strides, which ONNX lacks.
  t.Add("_assert_tensor_metadata", "", [](Call&) { return Results(); });
}

}  // namespace cairn::exporter

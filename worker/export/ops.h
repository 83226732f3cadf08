// The vocabulary that converters are written in. Each function adds nodes to its operands' builder.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "worker/export/builder.h"

// GCC 15 takes the operand lists within a conditional expression for dangling.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wdangling-pointer"
#endif

namespace cairn::exporter {

inline constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A tensor, a vector of int64, or a number, which takes the type of the first tensor beside it.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): so that formulas read like formulas.
  Operand(Tensor it) : tensor(it) {}
  Operand(Ints it) : integers(std::move(it)) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T it) : number(it) {}
  // NOLINTEND(google-explicit-constructor)

  Tensor tensor;
  std::optional<Ints> integers;
  std::optional<Real> number;
};

using Operands = std::vector<Operand>;
using Tensors = std::vector<Tensor>;
using Attributes = std::vector<Attribute>;

// Adds one ONNX node. A null tensor stands for an optional input that is left out.
Tensors Ops(std::string op, const Operands& inputs, Attributes attributes, int outputs);
Tensor Op(std::string op, const Operands& inputs, Attributes attributes = {});

// The element of a constant that has just one.
std::optional<Real> Known(Tensor x);
Tensor Cast(Tensor x, DType dtype);
Tensor ToFloat(Tensor x);  // Integers become float32.
Tensor Widened(Tensor x);  // So do 16-bit floats.

// Arithmetic. Division of integers truncates.
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(Tensor x);
Tensor FloorDivide(const Operand& a, const Operand& b);
Tensor Remainder(const Operand& a, const Operand& b);  // With the sign of `b`.
Tensor Min(const Operand& a, const Operand& b);
Tensor Max(const Operand& a, const Operand& b);
Tensor Clip(Tensor x, const Operand& low, const Operand& high);  // The bounds have no axes.
Tensor Sign(Tensor x);
Tensor Less(const Operand& a, const Operand& b);
Tensor Equal(const Operand& a, const Operand& b);
Tensor Not(Tensor x);
Tensor And(Tensor a, Tensor b);
Tensor Or(Tensor a, Tensor b);
Tensor Where(Tensor condition, const Operand& a, const Operand& b);
// For floats, these two are the infinities.
Real Lowest(DType dtype);
Real Highest(DType dtype);

// Sizes are int64 vectors; a single size has one element.
Tensor ShapeOf(Tensor x, int from = 0, std::optional<int> to = std::nullopt);
Tensor Size(Tensor x, int64_t axis);
Tensor Count(Tensor x, const Ints& axes);  // The product of these axes' sizes.
// Joins numbers, scalars and vectors into one int64 vector, as Reshape and Expand take their sizes.
Tensor Pack(Builder& builder, const Operands& sizes);
Tensor Item(Tensor x);  // Its one element, with no axes.
Ints Iota(int64_t from, int64_t to);
Tensor Range(Tensor count);
Tensor Full(Builder& builder, const Operands& sizes, DType dtype, Real element);
Tensor FullLike(Tensor x, Real element);

Tensor Reshape(Tensor x, const Operands& sizes);
Tensor Flatten(Tensor x, int from = 0, int to = -1);  // `to` is included.
Tensor Expand(Tensor x, const Operands& sizes);
Tensor Unsqueeze(Tensor x, const Ints& axes);
Tensor Squeeze(Tensor x, const Ints& axes);
Tensor AlongAxis(Tensor vector, int axis, int rank);  // So that it broadcasts along that axis.
Tensor Permute(Tensor x, const Ints& order);
Tensor SwapAxes(Tensor x, int64_t a, int64_t b);
Tensor MoveAxis(Tensor x, int64_t from, int64_t to);
Tensor Slice(Tensor x, int64_t axis, const Operand& start, const Operand& end, int64_t step = 1);
Tensor Flip(Tensor x, int64_t axis);
Tensor Gather(Tensor x, Tensor indices, int64_t axis);
Tensor Select(Tensor x, int64_t axis, int64_t index);
Tensor Concat(const Tensors& parts, int64_t axis);
Tensor Stack(Tensors parts, int64_t axis);
// Pads the last axes. An amount is a size, and may be negative.
Tensor Pad(Tensor x, const Operands& before, const Operands& after, const Operand& fill = 0,
           const std::string& mode = "constant");
// Replaces `axis` by two: the windows, and the elements of each.
Tensor Windows(Tensor x, int64_t axis, const Operand& size, const Operand& step,
               int64_t dilation = 1);
// `op` is what follows "Reduce". With no axes, nothing is reduced.
Tensor Reduce(const std::string& op, Tensor x, const Ints& axes, bool keep = false);

// Runs `step` on the states and on a row of each sequence. It returns the new states and then any
// rows of output. The results are the last states, and those rows stacked.
Tensors Scan(const Tensors& states, const Tensors& sequences,
             const std::function<Tensors(const Tensors& states_and_rows)>& step);

Tensor Complex(Tensor real, Tensor imaginary);
Tensor RealPart(Tensor x);
Tensor ImaginaryPart(Tensor x);  // Zeros for a real tensor.
// Between a complex tensor and a real one with a last axis of 2.
Tensor ToPairs(Tensor x);
Tensor FromPairs(Tensor pairs);

}  // namespace cairn::exporter

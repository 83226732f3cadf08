// Patterns for rotary and relative positions.
#include <algorithm>

#include "worker/export/constants.h"
#include "worker/export/patterns/patterns.h"
#include "worker/graph/size_expression.h"

namespace cairn::exporter {
namespace {

constexpr int kOpsetOfRotary = 23;

// Whether `part` is the first (0) or the second (1) half of the last axis of `x`.
bool IsHalfOf(Tensor part, Tensor x, int which) {
  if (!part->shape || part.rank() != x.rank()) return false;
  const int64_t half = part.dim(-1).fixed;
  if (2 * half != x.dim(-1).fixed) return false;
  if (const Node* split = MadeBy(part, "Split")) {
    return split->inputs[0] == x.value && split->outputs.size() == 2 &&
           split->outputs[which] == part.value;
  }
  const std::optional<AxisSlice> slice = MatchSlice(part, -1);
  return slice && slice->x.value == x.value && slice->start == which * half;
}

Tensor Negated(Tensor x) { return MadeBy(x, "Neg") ? x->producer->in(0) : Tensor(); }

// The two parts that `x` joins along its last axis.
std::optional<std::pair<Tensor, Tensor>> JoinedParts(Tensor x) {
  const Node* concat = MadeBy(x, "Concat");
  if (!concat || concat->inputs.size() != 2 || !IsAlongLastAxis(*concat)) return std::nullopt;
  return std::pair(concat->in(0), concat->in(1));
}

// Whether each row of `table`, of `size` elements, has a first half that is `sign` times its
// second.
bool HasMatchingHalves(Tensor table, int64_t size, int sign) {
  if (!table->shape || table.rank() == 0 || table.dim(-1).fixed != size) return false;
  if (table->data) {
    const int64_t count = Product(*FixedShape(*table.value)), half = size / 2;
    for (int64_t row = 0; row < count; row += size) {
      for (int64_t i = row; i < row + half; ++i) {
        if (ElementOf(*table.value, i) != sign * ElementOf(*table.value, i + half)) return false;
      }
    }
    return true;
  }
  if (const auto parts = JoinedParts(table)) {
    return (sign > 0 ? parts->first : Negated(parts->first)).value == parts->second.value;
  }
  if (const std::optional<Scaled> scaled = MatchScaled(table)) {
    return HasMatchingHalves(scaled->x, size, sign);
  }
  const Node* node = table->producer;
  if (node == nullptr || !MadeBy(table, node->op)) return false;
  const std::string& op = node->op;
  const bool keeps_rows = op == "Unsqueeze" || op == "Squeeze" || op == "Reshape" ||
                          op == "Expand" || (op == "Slice" && !node->in(4)) ||
                          (op == "Gather" && !IsAlongLastAxis(*node));
  const bool keeps_equals = sign > 0 && (op == "Cos" || op == "Sin" || op == "Cast");
  return (keeps_rows || keeps_equals) && HasMatchingHalves(node->in(0), size, sign);
}

// x * cosines + (x with its halves swapped) * sines, with a minus on the first half of either.
struct Rotation {
  Tensor x, cosines, sines;
  int heads_axis;
};

std::optional<Rotation> MatchRotation(Tensor x, Tensor cosines, Tensor swapped, Tensor sines) {
  const auto parts = IsFloat32(x, 4) ? JoinedParts(swapped) : std::nullopt;
  if (!parts || !IsHalfOf(parts->second, x, 0)) return std::nullopt;
  const Tensor negated = Negated(parts->first);
  const int64_t size = x.dim(-1).fixed;
  if (!IsHalfOf(negated ? negated : parts->first, x, 1) || !HasMatchingHalves(cosines, size, 1) ||
      !HasMatchingHalves(sines, size, negated ? 1 : -1)) {
    return std::nullopt;
  }
  for (const int axis : {1, 2}) {
    const auto is_shared = [&](Tensor it) {
      return it.rank() < 4 - axis || it.dim(axis - 4).fixed == 1;
    };
    if (x.dim(axis).fixed > 0 && is_shared(cosines) && is_shared(sines)) {
      return Rotation{x, cosines, sines, axis};
    }
  }
  return std::nullopt;
}

Tensor Rotate(const Rotation& rotation) {
  const Tensor x = rotation.x;
  const int64_t heads = x.dim(rotation.heads_axis).fixed, size = x.dim(-1).fixed;
  const int time_axis = 3 - rotation.heads_axis;
  const auto angles = [&](Tensor table) {
    const Tensor half = Unsqueeze(Slice(table, -1, size / 2, kEnd), Iota(0, 4 - table.rank()));
    return Expand(Squeeze(half, {rotation.heads_axis}), {Size(x, 0), Size(x, time_axis), 1});
  };
  const Tensor cosines = angles(rotation.cosines), sines = angles(rotation.sines);
  if (time_axis == 2 && !HasOrder(MadeBy(x, "Transpose"), {0, 2, 1, 3})) {
    return Op("RotaryEmbedding", {x, cosines, sines});
  }
  // The heads stay side by side, as the projection gave them and as attention can take them.
  const Tensor joined = Op("Reshape", {SwapAxes(x, 1, time_axis), Ints{0, 0, heads * size}});
  const Tensor turned = WithShape(
      Op("RotaryEmbedding", {joined, cosines, sines}, {{"num_heads", heads}}), joined.shape());
  return SwapAxes(Op("Reshape", {turned, Ints{0, 0, heads, size}}), 1, time_axis);
}

Tensor Rotary(const Node& node) {
  if (node.op != "Add" || node.out().builder().opset() < kOpsetOfRotary) return {};
  // The sum and its two products may each have their operands either way round, which makes 8
  // orders.
  for (const int order : Iota(0, 8)) {
    const int first = order & 1, second = order >> 1 & 1, third = order >> 2;
    const Node* straight = MadeBy(node.in(first), "Mul");
    const Node* crossed = MadeBy(node.in(1 - first), "Mul");
    if (!straight || !crossed || straight->in(second)->shape != node.out()->shape) continue;
    const std::optional<Rotation> rotation = MatchRotation(
        straight->in(second), straight->in(1 - second), crossed->in(third), crossed->in(1 - third));
    if (rotation) return Rotate(*rotation);
  }
  return {};
}

// Whether `size` is factor * `length` + offset. Capture leaves sizes unsimplified, as in
// "t ** 2 // t", so they are compared at many values of their symbols, small and large.
bool IsMultiple(const Dim& size, const Dim& length, int64_t factor, int64_t offset) {
  const auto parse = [](const Dim& dim) {
    return graph::SizeExpression::Parse(dim.fixed >= 0 ? absl::StrCat(dim.fixed) : dim.expression);
  };
  const auto left = parse(size), right = parse(length);
  if (!left.ok() || !right.ok()) return false;
  bool compared = false;
  for (int64_t base = 1; base < (1 << 24); base += 1 + base / 16) {
    std::map<std::string, int64_t> symbols;
    const auto leaf = [&](const graph::SizeExpression& it) -> graph::Number {
      return symbols.try_emplace(it.ToText(), base + std::ssize(symbols) * (base % 7))
          .first->second;
    };
    const auto a = left->Evaluate(leaf), b = right->Evaluate(leaf);
    const int64_t* count = b.ok() ? std::get_if<int64_t>(&*b) : nullptr;
    if (count != nullptr && *count <= 0) continue;  // The module takes no such input.
    if (count == nullptr || !a.ok() || *a != graph::Number(factor * *count + offset)) return false;
    compared = true;
  }
  return compared;
}

// If `x` is something with one more column at its start, that something.
Tensor WithoutFirstColumn(Tensor x) {
  if (const auto parts = JoinedParts(x)) {
    return parts->first.dim(-1).fixed == 1 ? parts->second : Tensor();
  }
  const Node* pad = MadeBy(x, "Pad");
  if (pad == nullptr || !pad->in(1)->data || !x->shape) return {};
  Ints amounts(2 * static_cast<size_t>(x.rank()), 0);
  amounts[x.rank() - 1] = 1;
  return IntegersOf(*pad->inputs[1]) == amounts ? pad->in(0) : Tensor();
}

// Transformer-XL turns scores by distance, [T, 2T - 1], into scores by key, [T, T], with three
// copies: it pads a column, views that as [2T, T] and drops a row, and then views the rest as [T,
// 2T - 1] and cuts it. But with one more column on either side, the scores can be viewed as [2T +
// 1, T], and the result is every second row of that. If a product makes the scores, its second
// operand is padded instead, so that the scores are copied only once.
Tensor RelativeShift(const Node& node) {
  const Tensor y = node.out();
  const auto cut = y->shape && y.rank() >= 2 ? MatchSlice(y, -1) : std::nullopt;
  const Node* back = cut && cut->start == 0 ? MadeOnlyBy(cut->x, "Reshape") : nullptr;
  if (back == nullptr || !back->in(0)->shape || back->in(0).rank() != y.rank()) return {};
  const std::optional<AxisSlice> dropped = MatchSlice(back->in(0), -2);
  const Node* turn = dropped && dropped->start == 1 ? MadeBy(dropped->x, "Reshape") : nullptr;
  const Tensor scores = turn ? WithoutFirstColumn(turn->in(0)) : Tensor();
  if (!scores || !scores->shape || scores.rank() != y.rank()) return {};
  const Dim& time = scores.dim(-2);
  const auto has_shape = [&](Tensor x, Ints rows, Ints columns) {
    return std::equal(y.shape().begin(), y.shape().end() - 2, x.shape().begin()) &&
           IsMultiple(x.dim(-2), time, rows[0], rows[1]) &&
           IsMultiple(x.dim(-1), time, columns[0], columns[1]);
  };
  if (!has_shape(scores, {1, 0}, {2, -1}) || !has_shape(dropped->x, {2, 0}, {1, 0}) ||
      !has_shape(cut->x, {1, 0}, {2, -1}) || !has_shape(y, {1, 0}, {1, 0})) {
    return {};
  }
  const Node* product = MadeOnlyBy(scores, "MatMul");
  const Tensor wide = product ? Redo(*product, {product->in(0), Pad(product->in(1), {1}, {1})})
                              : Pad(scores, {1}, {1});
  Shape shape = scores.shape();
  shape.back() = y.builder().UnknownDim();
  wide->shape = shape;
  // Asking `wide` for its sizes would keep ScoreScale from replacing it.
  const bool has_its_rows =
      product && product->in(0).rank() == y.rank() &&
      std::equal(shape.begin(), shape.end() - 1, product->in(0).shape().begin());
  const Tensor measured = has_its_rows ? product->in(0) : wide, length = Size(measured, -2);
  const Tensor rows = Reshape(wide, {ShapeOf(measured, 0, -2), length * 2 + 1, length});
  std::swap(shape.back(), shape[shape.size() - 2]);
  shape[shape.size() - 2] = y.builder().UnknownDim();
  return Slice(WithShape(rows, shape), -2, 1, kEnd, 2);
}

}  // namespace

Patterns PositionPatterns() {
  static constexpr Pattern kPatterns[] = {{"Rotary", Rotary}, {"RelativeShift", RelativeShift}};
  return kPatterns;
}

}  // namespace cairn::exporter

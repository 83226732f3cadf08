// Patterns that remove needless copies and arithmetic.
#include <algorithm>

#include "worker/export/constants.h"
#include "worker/export/patterns/patterns.h"

namespace cairn::exporter {
namespace {

bool OnlyReshapes(const Node& node) {
  return node.op == "Reshape" || node.op == "Squeeze" || node.op == "Unsqueeze";
}

Tensor BeforeReshape(Tensor x) {
  const Node* maker = x->producer;
  return maker && OnlyReshapes(*maker) && MadeBy(x, maker->op) ? maker->in(0) : Tensor();
}

// Constant sizes that reshape `x` to `wanted`: 0 copies a size, and -1 is what remains.
std::optional<Ints> ConstantSizes(Tensor x, const Shape& wanted) {
  if (!x->shape) return std::nullopt;
  const auto varying = std::ranges::count(wanted, -1, &Dim::fixed);
  Ints sizes;
  for (int i = 0; i < std::ssize(wanted); ++i) {
    if (wanted[i].fixed == 0) return std::nullopt;
    const bool copies = wanted[i].fixed < 0 && varying > 1 && i < x.rank() && x.dim(i) == wanted[i];
    sizes.push_back(copies ? 0 : wanted[i].fixed);
  }
  // A copied size may be 0, and then nothing tells what remains.
  if (varying > 1 && std::ranges::count(sizes, -1) > 0) return std::nullopt;
  return sizes;
}

Tensor ReshapeChain(const Node& node) {
  const Tensor source = OnlyReshapes(node) ? BeforeReshape(node.in(0)) : Tensor();
  if (!source || !source->shape || !node.out()->shape) return {};
  if (source.shape() == node.out().shape()) return source;
  if (node.Get<int64_t>("allowzero", 0) != 0) return Reshape(source, {node.in(1)});
  if (node.in(0)->uses > 1) return {};
  const std::optional<Ints> sizes = ConstantSizes(source, node.out().shape());
  return sizes ? Op("Reshape", {source, *sizes}) : Tensor();
}

Tensor ConstantReshape(const Node& node) {
  if (node.op != "Reshape" || node.in(1)->data || !node.out()->shape) return {};
  const std::optional<Ints> sizes = ConstantSizes(node.in(0), node.out().shape());
  return sizes ? Op("Reshape", {node.in(0), *sizes}) : Tensor();
}

Tensor TransposeChain(const Node& node) {
  const Node* first = node.op == "Transpose" ? MadeBy(node.in(0), "Transpose") : nullptr;
  if (first == nullptr) return {};
  const Ints before = first->Get<Ints>("perm", {});
  Ints order = node.Get<Ints>("perm", {});
  for (int64_t& axis : order) axis = before[axis];
  return Permute(first->in(0), order);
}

// Moving only axes of size 1 moves no element.
Tensor TransposeAsReshape(const Node& node) {
  if (node.op != "Transpose" || !node.in(0)->shape) return {};
  Ints order = node.Get<Ints>("perm", {});
  std::erase_if(order, [&](int64_t axis) { return node.in(0).dim(axis).fixed == 1; });
  if (!std::ranges::is_sorted(order)) return {};
  const std::optional<Ints> sizes = ConstantSizes(node.in(0), node.out().shape());
  return sizes ? Op("Reshape", {node.in(0), *sizes}) : Tensor();
}

// Two casts in a row become one, if the first loses nothing.
Tensor CastChain(const Node& node) {
  const Node* first = node.op == "Cast" ? MadeBy(node.in(0), "Cast") : nullptr;
  if (first == nullptr) return {};
  const DType from = first->in(0).dtype(), through = node.in(0).dtype();
  const bool wider = formats::InfoOf(through).size > formats::InfoOf(from).size;
  const bool exact = from == DType::kBool || (wider && IsFloat(from) == IsFloat(through));
  return exact ? Cast(first->in(0), node.out().dtype()) : Tensor();
}

Tensor Negation(const Node& node) {
  const Node* negated = MadeBy(node.in(0), "Not");
  if (negated == nullptr) return {};
  if (node.op == "Not") return negated->in(0);
  return node.op == "Where" ? Where(negated->in(0), node.in(2), node.in(1)) : Tensor();
}

// An operand need not be expanded to a shape that the other operand has.
Tensor NeedlessExpand(const Node& node) {
  if (node.op != "Add" && node.op != "Sub" && node.op != "Mul" && node.op != "Div") return {};
  for (const int side : {0, 1}) {
    const Node* expand = MadeBy(node.in(side), "Expand");
    if (!expand || !node.out()->shape || node.in(1 - side)->shape != node.out()->shape) continue;
    Operands operands = {node.in(0), node.in(1)};
    operands[side] = expand->in(0);
    return Op(node.op, operands);
  }
  return {};
}

// Gathering a vector of one index and dropping its axis is gathering the index itself.
Tensor SingleIndex(const Node& node) {
  const Node* gather = node.op == "Squeeze" ? MadeOnlyBy(node.in(0), "Gather") : nullptr;
  const Tensor index = gather ? BeforeReshape(gather->in(1)) : Tensor();
  if (!index || index->shape != Shape() || gather->in(1)->shape != Shape{{1}}) return {};
  if (Known(node.in(1)) != gather->Get<int64_t>("axis", 0)) return {};
  return Redo(*gather, {gather->in(0), index});
}

Ints AxesOfSizeOne(const Shape& shape) {
  Ints axes = Iota(0, std::ssize(shape));
  std::erase_if(axes, [&](int64_t axis) { return shape[axis].fixed != 1; });
  return axes;
}

// An axis need not be moved to take one index of it, as nn.MultiheadAttention does to part its
// queries, keys and values.
Tensor SelectInPlace(const Node& node) {
  if (node.op != "Gather" || node.in(1)->shape != Shape() || !node.out()->shape) return {};
  const auto axis = node.Get<int64_t>("axis", 0);
  const Node* squeeze = MadeBy(node.in(0), "Squeeze");
  if (axis < 0 || (squeeze && Known(squeeze->in(1)).value_or(-1) <= axis)) return {};
  const Node* transpose = MadeBy(squeeze ? squeeze->in(0) : node.in(0), "Transpose");
  if (transpose == nullptr || !transpose->in(0)->shape) return {};
  const Tensor x = transpose->in(0);
  Ints order = transpose->Get<Ints>("perm", {});
  const int64_t moved = order[axis];
  std::erase_if(order, [&](int64_t it) { return it == moved || x.dim(it).fixed == 1; });
  const Ints ones = AxesOfSizeOne(node.out().shape());
  if (!std::ranges::is_sorted(order)) return {};
  if (order.size() + ones.size() != node.out().shape().size()) return {};
  const Tensor part = Gather(x, node.in(1), moved);
  return Unsqueeze(Squeeze(part, AxesOfSizeOne(part.shape())), ones);
}

// Reduce() writes a mean over a varying axis as a sum divided by a count, so that the mean of
// nothing is NaN. Where the mean is broadcast over that axis again, as in x - mean(x), an empty
// axis gives an empty result anyway. So a plain ReduceMean will do, which the patterns for norms
// look for.
Tensor SpreadMean(const Node& node) {
  const Node* mean = IsElementwise(node) ? MadeOnlyBy(node.in(1), "Div") : nullptr;
  const Node* sum = mean ? MadeOnlyBy(mean->in(0), "ReduceSum") : nullptr;
  const Node* count = sum ? MadeBy(mean->in(1), "Cast") : nullptr;
  if (count == nullptr || node.inputs.size() != 2 || !IsFloat(mean->out().dtype())) return {};
  const Tensor x = sum->in(0);
  const std::optional<Real> axis = Known(sum->in(1));
  if (!axis || !x->shape || x->shape != node.in(0)->shape || count->in(0)->shape != Shape())
    return {};
  if (count->in(0)->sizes != Shape{x.dim(static_cast<int64_t>(*axis))}) return {};
  if (sum->Get<int64_t>("keepdims", 1) != 1) return {};
  return Redo(node, {node.in(0), Op("ReduceMean", {x, sum->in(1)})});
}

bool IsSumOfSquares(Tensor x) {
  if (const Node* sum = MadeBy(x, "Add")) {
    return IsSumOfSquares(sum->in(0)) && IsSumOfSquares(sum->in(1));
  }
  const Node* product = MadeBy(x, "Mul");
  return product != nullptr && product->inputs[0] == product->inputs[1];
}

// A product is faster than a power, and a power spectrum needs no root.
Tensor Square(const Node& node) {
  Tensor x;
  if (node.op == "Pow" && ScalarIn(node.in(1)) == 2) x = node.in(0);
  if (node.op == "Mul" && node.inputs[0] == node.inputs[1]) x = node.in(0);
  const Node* root = MadeBy(x, "Sqrt");
  if (root != nullptr && IsSumOfSquares(root->in(0))) return root->in(0);
  return x && node.op == "Pow" ? x * x : Tensor();
}

}  // namespace

Patterns CleanUpPatterns() {
  static constexpr Pattern kPatterns[] = {{"TransposeChain", TransposeChain},
                                          {"TransposeAsReshape", TransposeAsReshape},
                                          {"ReshapeChain", ReshapeChain},
                                          {"ConstantReshape", ConstantReshape},
                                          {"CastChain", CastChain},
                                          {"Negation", Negation},
                                          {"NeedlessExpand", NeedlessExpand},
                                          {"SingleIndex", SingleIndex},
                                          {"SelectInPlace", SelectInPlace},
                                          {"SpreadMean", SpreadMean},
                                          {"Square", Square}};
  return kPatterns;
}

}  // namespace cairn::exporter

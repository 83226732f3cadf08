// Patterns that remove needless movement of data.
#include <algorithm>

#include "worker/export/constants.h"
#include "worker/export/passes.h"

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
  bool may_copy_zero = false;
  for (int i = 0; i < std::ssize(wanted); ++i) {
    if (wanted[i].fixed == 0) return std::nullopt;
    const bool copies = wanted[i].fixed < 0 && varying > 1 && i < x.rank() && x.dim(i) == wanted[i];
    // Sizes that depend on the data are "u0", "u1" and so on. A difference or quotient may be 0
    // too.
    may_copy_zero |= copies && wanted[i].expression.find_first_of("u?-/%") != std::string::npos;
    sizes.push_back(copies ? 0 : wanted[i].fixed);
  }
  const auto remaining = std::ranges::count(sizes, -1);
  if (remaining > 1 || (remaining == 1 && may_copy_zero)) return std::nullopt;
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

}  // namespace

std::span<const Pattern> CleanUpPatterns() {
  static constexpr Pattern kPatterns[] = {
      {"TransposeChain", TransposeChain}, {"TransposeAsReshape", TransposeAsReshape},
      {"ReshapeChain", ReshapeChain},     {"ConstantReshape", ConstantReshape},
      {"CastChain", CastChain},           {"Negation", Negation},
      {"NeedlessExpand", NeedlessExpand}};
  return kPatterns;
}

}  // namespace cairn::exporter

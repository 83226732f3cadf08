// What patterns ask about a graph.
#include <algorithm>
#include <cmath>
#include <set>

#include "worker/export/patterns/patterns.h"

namespace cairn::exporter {
namespace {

bool IsStaticWithin(const Value* x, int depth) {
  if (x == nullptr || x->data) return true;
  const Node* node = x->producer;
  if (depth == 0 || node == nullptr || node->verbatim || !node->Subgraphs().empty()) return false;
  return !IsRandom(*node) && std::ranges::all_of(node->inputs, [&](const Value* input) {
    return IsStaticWithin(input, depth - 1);
  });
}

}  // namespace

const Node* MadeBy(Tensor x, std::string_view op) {
  const Node* node = x ? x->producer : nullptr;
  const bool fits = node && node->op == op && !node->verbatim && node->group == x.builder().group;
  return fits ? node : nullptr;
}

const Node* MadeOnlyBy(Tensor x, std::string_view op) {
  return x && x->uses - x->shape_uses <= 1 ? MadeBy(x, op) : nullptr;
}

Tensor Redo(const Node& node, const Tensors& inputs) {
  return Op(node.op, {inputs.begin(), inputs.end()}, node.attributes);
}

Tensor WithShape(Tensor x, Shape shape) {
  if (!x->data) x->shape = std::move(shape);
  return x;
}

bool IsStatic(Tensor x) {
  constexpr int kMostSteps = 10;  // Enough for weight norm, and for what patterns do to weights.
  return IsStaticWithin(x.value, kMostSteps);
}

bool IsFloat32(Tensor x, int rank) {
  return x && x->dtype == DType::kFloat32 && x->shape && x.rank() == rank;
}

bool IsElementwise(const Node& node) {
  static const std::set<std::string_view> operators = {
      "Abs", "Add",  "Clip",        "Cos",       "Div",       "Elu",       "Erf",
      "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log",       "Max",
      "Min", "Mul",  "Neg",         "Pow",       "Relu",      "Selu",      "Sigmoid",
      "Sin", "Sqrt", "Sub",         "Tanh",      "Softplus",  "Reciprocal"};
  return operators.contains(node.op);
}

bool IsAlongLastAxis(const Node& node) {
  const Tensor x = node.in(0);
  return x->shape && x.Axis(node.Get<int64_t>("axis", -1)) == x.rank() - 1;
}

bool HasOrder(const Node* transpose, const Ints& order) {
  return transpose != nullptr && transpose->Get<Ints>("perm", {}) == order;
}

std::optional<Real> ScalarIn(Tensor x) {
  return x && x->data && x.rank() == 0 ? Known(x) : std::nullopt;
}

Tensor Averaged(Tensor x) {
  const Node* mean = MadeBy(x, "ReduceMean");
  const bool last = mean && mean->Get<int64_t>("keepdims", 1) == 1 &&
                    Known(mean->in(1)) == mean->in(0).rank() - 1;
  return last ? mean->in(0) : Tensor();
}

Tensor Uncentred(Tensor x) {
  const Node* difference = MadeBy(x, "Sub");
  const bool fits = difference && Averaged(difference->in(1)).value == difference->inputs[0];
  return fits ? difference->in(0) : Tensor();
}

std::optional<Scaled> MatchScaled(Tensor y) {
  const Node* node = MadeBy(y, "Mul") ? y->producer : MadeBy(y, "Div");
  if (node == nullptr) return std::nullopt;
  const int side = node->op == "Mul" && ScalarIn(node->in(0)) ? 0 : 1;
  const auto number = static_cast<double>(ScalarIn(node->in(side)).value_or(0));
  if (number <= 0 || !std::isfinite(number)) return std::nullopt;
  return Scaled{node->in(1 - side), node->op == "Mul" ? number : 1 / number};
}

std::optional<AxisSlice> MatchSlice(Tensor y, int axis) {
  const Node* slice = MadeBy(y, "Slice");
  if (slice == nullptr || slice->in(4) || !y->shape || !slice->in(0)->shape) return std::nullopt;
  const std::optional<Real> start = Known(slice->in(1));
  if (!start || *start < 0 || Known(slice->in(3)) != y.Axis(axis)) return std::nullopt;
  return AxisSlice{slice->in(0), static_cast<int64_t>(*start)};
}

}  // namespace cairn::exporter

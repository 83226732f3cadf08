// Patterns for attention. scaled_dot_product_attention arrives here written out, like any other.
#include <algorithm>

#include "worker/export/patterns/patterns.h"

namespace cairn::exporter {
namespace {

constexpr int kOpsetOfAttention = 23;

// Whether `x` is made of matrix products by sums and rearrangements alone.
bool IsSumOfProducts(Tensor x) {
  if (const Node* sum = MadeOnlyBy(x, "Add")) {
    return IsSumOfProducts(sum->in(0)) && IsSumOfProducts(sum->in(1));
  }
  if (MadeOnlyBy(x, "Slice") || MadeOnlyBy(x, "Reshape")) {
    return IsSumOfProducts(x->producer->in(0));
  }
  return MadeOnlyBy(x, "MatMul") != nullptr;
}

Tensor ScaleProducts(Tensor x, double factor) {
  const Node& node = *x->producer;
  Tensors inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(node.in(i));
  inputs[0] = node.op == "MatMul" ? inputs[0] * factor : ScaleProducts(inputs[0], factor);
  if (node.op == "Add") inputs[1] = ScaleProducts(inputs[1], factor);
  const Tensor scaled = Redo(node, inputs);
  scaled->shape = x->shape;
  return scaled;
}

// ONNX Runtime scales an operand of a product for free, which saves a pass over the scores.
Tensor ScoreScale(const Node& node) {
  const std::optional<Scaled> scaled = MatchScaled(node.out());
  if (!scaled || node.out()->dtype != DType::kFloat32 || scaled->factor >= 1) return {};
  if (!MadeBy(scaled->x, "Add") || !IsSumOfProducts(scaled->x)) return {};
  return ScaleProducts(scaled->x, scaled->factor);
}

// scale * product + the sum of the terms, or minus infinity for the keys that `mask` hides.
struct Scores {
  const Node* product;
  double scale = 1;
  std::vector<Scaled> terms;
  Tensor mask;
  bool mask_shows = false;  // Whether true means visible.
};

bool IsSameForAllQueries(Tensor mask) {
  return mask->shape && (mask.rank() < 2 || mask.dim(-2).fixed == 1);
}

std::optional<Scores> MatchScores(Tensor x) {
  if (const Node* product = MadeOnlyBy(x, "MatMul")) return Scores{product};
  if (!x->producer || !MadeOnlyBy(x, x->producer->op)) return std::nullopt;
  if (const std::optional<Scaled> scaled = MatchScaled(x)) {
    std::optional<Scores> scores = MatchScores(scaled->x);
    if (!scores) return std::nullopt;
    scores->scale *= scaled->factor;
    for (Scaled& term : scores->terms) term.factor *= scaled->factor;
    return scores;
  }
  const Node& node = *x->producer;
  for (const int side : {0, 1}) {
    if (node.op == "Add" && node.in(1 - side)->shape) {
      std::optional<Scores> scores = MatchScores(node.in(side));
      // A term that is added after the mask could bring a hidden key back, as NaN.
      if (!scores || scores->mask) continue;
      scores->terms.push_back({node.in(1 - side), 1});
      return scores;
    }
    // The operator can only add a mask, which does not hide a NaN. So hidden keys are made zero,
    // which is possible only if they are hidden from all queries.
    if (node.op == "Where" && ScalarIn(node.in(2 - side)) == -kInfinity &&
        IsSameForAllQueries(node.in(0))) {
      std::optional<Scores> scores = MatchScores(node.in(1 + side));
      if (!scores || scores->mask) continue;
      scores->mask = node.in(0);
      scores->mask_shows = side == 0;
      return scores;
    }
  }
  return std::nullopt;
}

// Between [batch, heads, time, size] and [batch, time, heads, size].
Tensor SwapHeadsAndTime(Tensor x) { return SwapAxes(x, 1, 2); }

// `turned_keys` are the transposed keys, and `weights` is the result of the softmax.
bool SuitsAttention(Tensor queries, Tensor turned_keys, Tensor values, Tensor weights) {
  const int rank = weights.rank();
  for (const Tensor it : {queries, turned_keys, values}) {
    if (!IsFloat32(it, rank) || it.dim(0) != weights.dim(0)) return false;
  }
  if (queries.dim(-1).fixed <= 0 || values.dim(-1).fixed <= 0) return false;
  if (queries.dim(-2) != weights.dim(-2) || turned_keys.dim(-1) != weights.dim(-1)) return false;
  return rank == 3 || (queries.dim(1).fixed > 0 && queries.dim(1) == weights.dim(1) &&
                       values.dim(1).fixed > 0 && values.dim(1) == turned_keys.dim(1));
}

// Replaces softmax(scores) times values by ONNX's Attention operator.
Tensor FuseAttention(const Node& node) {
  const Node* softmax = node.op == "MatMul" ? MadeOnlyBy(node.in(0), "Softmax") : nullptr;
  if (softmax == nullptr || node.out().builder().opset() < kOpsetOfAttention) return {};
  const Tensor weights = softmax->out();
  if ((!IsFloat32(weights, 3) && !IsFloat32(weights, 4)) || !IsAlongLastAxis(*softmax)) return {};
  std::optional<Scores> scores = MatchScores(softmax->in(0));
  if (!scores) return {};
  Tensors factors = {scores->product->in(0), scores->product->in(1)};
  if (!SuitsAttention(factors[0], factors[1], node.in(1), weights)) return {};
  // Keys that all heads share could not be hidden from only some of them.
  if (scores->mask && weights.rank() == 4 && factors[0].dim(1) != factors[1].dim(1)) return {};
  for (Tensor& factor : factors) {
    const std::optional<Scaled> scaled = MatchScaled(factor);
    if (!scaled) continue;
    factor = scaled->x;
    scores->scale *= scaled->factor;
  }

  const auto with_heads = [&](Tensor x) {
    x = Unsqueeze(x, Iota(0, weights.rank() - x.rank()));
    return weights.rank() == 3 ? Unsqueeze(x, {1}) : x;
  };
  const Tensor queries = with_heads(factors[0]), values = with_heads(node.in(1));
  Tensor keys = with_heads(SwapAxes(factors[1], -2, -1)), bias;
  for (const auto& [term, factor] : scores->terms) {
    bias = bias ? bias + term * factor : term * factor;
  }
  if (scores->mask) {
    const auto hide = [&](Tensor mask, Tensor x, double fill) {
      return scores->mask_shows ? Where(mask, x, fill) : Where(mask, fill, x);
    };
    bias = hide(scores->mask, bias ? bias : keys.builder().Scalar(DType::kFloat32, 0), -kInfinity);
    const Tensor by_key = MoveAxis(with_heads(scores->mask), 3, 1), shown = SwapHeadsAndTime(keys);
    keys = SwapHeadsAndTime(WithShape(hide(by_key, shown, 0), shown.shape()));
  }
  // For a query that sees no key, Softmax gives NaN, but later versions of ONNX Runtime's Attention
  // give zeros. `undefined` restores the NaN: it is minus infinity times 0 for such a query, and 0
  // for the others. It is added to the bias if the heads share that, and otherwise to the result,
  // which is then the smaller of the two.
  Tensor undefined;
  if (bias) {
    bias = with_heads(bias);
    undefined = Reduce("Max", bias, {3}, true) * 0;
    if (bias.dim(1).fixed == 1) bias = WithShape(bias + std::exchange(undefined, {}), bias.shape());
  }
  // ONNX Runtime broadcasts only over the batch and the heads.
  if (bias && (bias.dim(2) != queries.dim(2) || bias.dim(3) != keys.dim(2))) {
    bias = Expand(bias, {Size(queries, 2), Size(keys, 2)});
  }
  Shape shape = queries.shape();
  shape.back() = values.dim(-1);
  Tensor mixed =
      WithShape(Op("Attention", {queries, keys, values, bias}, {{"scale", scores->scale}}), shape);
  if (undefined) mixed = WithShape(mixed + undefined, shape);
  return weights.rank() == 3 ? Squeeze(mixed, {1}) : mixed;
}

// If `x` repeats each head of something, that as [batch, heads, 1, time, size].
Tensor Unrepeated(Tensor x) {
  const Node* reshape = MadeBy(x, "Reshape");
  const Node* expand = reshape ? MadeBy(reshape->in(0), "Expand") : nullptr;
  const Tensor heads = expand ? expand->in(0) : Tensor();
  if (!IsFloat32(heads, 5) || !IsFloat32(expand->out(), 5)) return {};
  const Tensor copies = expand->out();
  const bool fits = heads.dim(0) == x.dim(0) && heads.dim(2).fixed == 1 &&
                    heads.dim(3) == x.dim(2) && heads.dim(4) == x.dim(3) &&
                    heads.dim(1).fixed > 0 &&
                    heads.dim(1).fixed * copies.dim(2).fixed == x.dim(1).fixed;
  return fits ? heads : Tensor();
}

// The operator lets several heads of queries share keys and values without copying these.
Tensor SharedHeads(const Node& node) {
  if (node.op != "Attention" || node.in(0).rank() != 4) return {};
  const Tensor keys = Unrepeated(node.in(1)), values = Unrepeated(node.in(2));
  if (!keys || !values || keys.dim(1) != values.dim(1)) return {};
  return Redo(node, {node.in(0), Squeeze(keys, {2}), Squeeze(values, {2}), node.in(3)});
}

// The Attention operator also takes [batch, time, heads * size], as the projections give it. That
// spares the transpositions around it.
Tensor HeadsInPlace(const Node& node) {
  if (node.op != "Attention" || node.in(0).rank() != 4) return {};
  const auto was_moved = [](Tensor x) {
    return HasOrder(MadeBy(x, "Transpose"), {0, 2, 1, 3}) || x.dim(1).fixed == 1;
  };
  const Tensor queries = node.in(0), keys = node.in(1), values = node.in(2);
  if (!was_moved(keys) || !was_moved(values)) return {};
  const auto joined = [](Tensor x) {
    return WithShape(Flatten(SwapHeadsAndTime(x), 2),
                     {x.dim(0), x.dim(2), {x.dim(1).fixed * x.dim(3).fixed}});
  };
  const int64_t heads = queries.dim(1).fixed, size = values.dim(3).fixed;
  Attributes attributes = node.attributes;
  attributes.insert(attributes.end(),
                    {{"q_num_heads", heads}, {"kv_num_heads", keys.dim(1).fixed}});
  const Tensor mixed = WithShape(
      Op("Attention", {joined(queries), joined(keys), joined(values), node.in(3)}, attributes),
      {queries.dim(0), queries.dim(2), {heads * size}});
  return SwapHeadsAndTime(Op("Reshape", {mixed, Ints{0, 0, heads, size}}));
}

}  // namespace

// ONNX Runtime's Attention fails if there are no sequences, no queries or no keys. The result is
// then empty or all zeros, so an If gives that without running the operator.
Tensor AllowEmptyAttention(const Node& node) {
  if (node.op != "Attention" || node.verbatim) return {};
  const Tensor queries = node.in(0), keys = node.in(1), y = node.out();
  const auto is_filled = [](Tensor x) {
    return std::ranges::all_of(x.shape(), [](const Dim& dim) { return dim.fixed > 0; });
  };
  if (is_filled(queries) && is_filled(keys)) return {};
  Builder& builder = y.builder();
  const Tensor is_empty = Equal(Item(Count(queries, {0, -2}) * Size(keys, -2)), 0);
  Graph* const zeros = builder.Subgraph({}, [&]() -> Tensors {
    const Operands sizes = {ShapeOf(queries, 0, -1), y.dim(-1).fixed};
    return {WithShape(Full(builder, sizes, y.dtype(), 0), y.shape())};
  });
  Graph* const attend = builder.Subgraph({}, [&]() -> Tensors {
    const Node same{
        .op = node.op, .inputs = node.inputs, .attributes = node.attributes, .verbatim = true};
    return {WithShape(builder.Add(same, 1)[0], y.shape())};
  });
  const Tensor either = Op("If", {is_empty}, {{"then_branch", zeros}, {"else_branch", attend}});
  either->dtype = y.dtype();
  return either;
}

Patterns AttentionPatterns() {
  static constexpr Pattern kPatterns[] = {{"ScoreScale", ScoreScale},
                                          {"Attention", FuseAttention},
                                          {"SharedHeads", SharedHeads},
                                          {"HeadsInPlace", HeadsInPlace}};
  return kPatterns;
}

}  // namespace cairn::exporter

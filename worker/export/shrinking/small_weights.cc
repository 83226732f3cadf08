#include "worker/export/shrinking/small_weights.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/status.h"
#include "worker/export/constants.h"
#include "worker/export/conversion/passes.h"
#include "worker/export/shrinking/rounding.h"

namespace cairn::exporter {
namespace {

// Below this, the nodes that widen a weight take about as much room as rounding saves.
constexpr int64_t kFewestElements = 512;
// A scale for fewer elements than this would cost too much beside them.
constexpr int64_t kFewestInChannel = 16;
// An integer product must convert each of its inputs and outputs. It is faster only if it has more
// than this many multiplications for each of those.
constexpr int64_t kFewestMultiplications = 80;

// A block of a matrix among the weights. Tied weights reach their products in this way.
struct WeightView {
  Value* weight;
  bool is_transposed = false;
  std::array<int64_t, 2> starts = {};  // Along the weight's own axes.

  int OwnAxis(int64_t axis) const { return (axis != 0) != is_transposed ? 1 : 0; }
};

std::optional<WeightView> ViewOf(Value* x) {
  const std::optional<Ints> shape = FixedShape(*x);
  if (!shape || shape->size() != 2 || !x->dtype || !IsFloat(*x->dtype)) return std::nullopt;
  if (x->data) return x->is_weight ? std::optional(WeightView{x}) : std::nullopt;
  const Node* node = x->producer;
  if (node == nullptr || node->verbatim) return std::nullopt;
  const bool is_slice = node->op == "Slice" && node->in(3) && !node->in(4) && Known(node->in(1)) &&
                        Known(node->in(3));
  if (!is_slice && node->op != "Split" && node->op != "Transpose" && node->op != "Cast")
    return std::nullopt;
  std::optional<WeightView> view = ViewOf(node->inputs[0]);
  if (!view) return std::nullopt;
  if (node->op == "Transpose") {
    view->is_transposed ^= node->Get<Ints>("perm", {1, 0})[0] == 1;
  } else if (is_slice) {
    const int axis = node->in(0).Axis(IntegersOf(*node->inputs[3])[0]);
    const int64_t start = IntegersOf(*node->inputs[1])[0], size = node->in(0).dim(axis).fixed;
    view->starts[view->OwnAxis(axis)] +=
        std::clamp<int64_t>(start < 0 ? start + size : start, 0, size);
  } else if (node->op == "Split") {
    const int axis = node->in(0).Axis(node->Get<int64_t>("axis", 0));
    for (size_t i = 0; node->outputs[i] != x; ++i)
      view->starts[view->OwnAxis(axis)] += Tensor{node->outputs[i]}.dim(axis).fixed;
  }
  return view;
}

// A node that multiplies its first input by a view [inputs, outputs], and may add its third.
struct WeightProduct {
  WeightView view;
  int64_t inputs;
  int64_t outputs;
  bool suits_integers;
};

std::optional<WeightProduct> ProductOf(const Node& node) {
  if (node.verbatim || (node.op != "MatMul" && node.op != "Gemm")) return std::nullopt;
  std::optional<WeightView> view = ViewOf(node.inputs[1]);
  if (!view) return std::nullopt;
  int64_t inputs = node.in(1).dim(0).fixed, outputs = node.in(1).dim(1).fixed;
  if (node.Get<int64_t>("transB", 0) != 0) {
    view->is_transposed = !view->is_transposed;
    std::swap(inputs, outputs);
  }
  // Sums of more products than this could overflow int32.
  constexpr int64_t kMostInputs = std::numeric_limits<int32_t>::max() / (255 * 127);
  const bool is_plain = node.Get<int64_t>("transA", 0) == 0 && node.Get("alpha", 1.0) == 1 &&
                        node.Get("beta", 1.0) == 1 && node.in(1).dtype() != DType::kFloat64;
  return WeightProduct{*view, inputs, outputs,
                       is_plain && inputs <= kMostInputs &&
                           inputs * outputs > kFewestMultiplications * (inputs + outputs)};
}

// The axes along which a weight gets separate scales, chosen by how the node uses it. The weight is
// the node's input number `input`, and has at least two axes.
ChannelAxes ChannelsAt(const Node& node, size_t input) {
  const Tensor weight = node.in(input);
  if (node.op == "MatMul" && input == 1) return {weight.rank() - 1, weight.rank()};
  if (node.op == "ConvTranspose") return {1, 2};
  if (node.op == "Conv" || weight.dim(-1).fixed < kFewestInChannel) return {0, 1};
  return {0, weight.rank() - 1};
}

std::vector<Graph*> GraphsWithin(const Node& node) {
  return node.function != nullptr ? std::vector{node.function} : node.Subgraphs();
}

// Makes the node that computes `made` give `wanted` in its place.
void Define(Value& wanted, Tensor made) {
  wanted.producer = made->producer;
  wanted.producer->outputs[0] = &wanted;
}

Tensor CastNode(Tensor x, DType to) { return Op("Cast", {x}, {{"to", OnnxType(to)}}); }

class Shrinker {
 public:
  Shrinker(Exported& model, const ShrinkOptions& options)
      : builder_(*model.builder), embed_below_(model.functions.embed_below), options_(options) {}

  ShrinkReport Run() && {
    builder_.stem = formats::InfoOf(options_.type).name;
    Survey(builder_.main);
    for (Value* weight : in_order_) Round(*weight, plans_.at(weight));
    UseIntegers(builder_.main);
    std::unordered_set<const Value*> needed;
    DropUnusedViews(builder_.main, needed);
    // A runtime computes these once, when it loads the model.
    const std::vector<Node*> others = std::exchange(builder_.main.nodes, {});
    builder_.current = &builder_.main;
    for (Value* weight : in_order_) {
      const Plan& plan = plans_.at(weight);
      if (!plan.numbers) continue;
      if (needed.contains(weight)) Widen(*weight, plan);
      weight->data.reset();
      weight->is_weight = false;
    }
    for (Value* table : wide_tables_) LookUp(*table);
    builder_.main.nodes.insert(builder_.main.nodes.end(), others.begin(), others.end());
    UpdateCalls(builder_.main);
    return std::move(report_);
  }

 private:
  struct Plan {
    ChannelAxes axes;
    bool for_products = false;
    Tensor numbers;  // Null if the weight stays.
    std::vector<float> scales;
  };

  // Rows of numbers from 1 to 255, of which 128 stands for zero, and each row's largest magnitude.
  struct IntegerRows {
    Tensor numbers;
    Tensor largest;
  };

  Plan& PlanOf(Value* weight, ChannelAxes axes) {
    const auto [entry, is_new] = plans_.try_emplace(weight, Plan{axes});
    if (is_new) in_order_.push_back(weight);
    return entry->second;
  }

  // Makes a plan for each weight that is in use, and collects the large float64 constants.
  void Survey(const Graph& graph) {
    for (const Node* node : graph.nodes) {
      for (const Graph* inner : GraphsWithin(*node)) Survey(*inner);
      if (node->function != nullptr) continue;
      if (const std::optional<WeightProduct> product = ProductOf(*node)) {
        const int axis = product->view.OwnAxis(1);
        Plan& plan = PlanOf(product->view.weight, {});
        if (!plan.for_products) plan = {{axis, axis + 1}, product->suits_integers};
      }
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        const Tensor x = node->in(i);
        if (!x || !x->data) continue;
        if (x->is_weight) {
          PlanOf(x.value, x.rank() < 2 ? ChannelAxes() : ChannelsAt(*node, i));
        } else if (x.dtype() == DType::kFloat64 &&
                   Product(*FixedShape(*x.value)) >= kFewestElements) {
          wide_tables_.push_back(x.value);
        }
      }
    }
  }

  // The type to store the weight in, which is its own if it is to stay as it is.
  DType TypeFor(const Value& weight, ChannelAxes axes) const {
    const auto is_in = [&](const std::vector<std::string>& names) {
      return std::ranges::any_of(names, std::bind_front(IsNamedBy, weight.name));
    };
    const Ints shape = *FixedShape(weight);
    const int64_t count = Product(shape);
    // Two rows do not make a matrix here, since a recurrent layer's biases have one for each
    // direction.
    const bool is_matrix = count >= kFewestElements && count > 2 * std::ranges::max(shape);
    if (!is_matrix || !IsFloat(*weight.dtype) || is_in(options_.kept)) return *weight.dtype;
    const DType half = IsHalf(*weight.dtype) ? *weight.dtype : DType::kFloat16;
    if (is_in(options_.tables)) {
      const bool is_bounded = weight.dtype == DType::kFloat32 && LargestMagnitude(weight) <= 1;
      return is_bounded ? half : *weight.dtype;
    }
    const int64_t channels = Product({shape.begin() + axes.first, shape.begin() + axes.end});
    const bool takes_int8 = options_.type == DType::kInt8 && count >= kFewestInChannel * channels;
    return takes_int8 ? DType::kInt8 : half;
  }

  void Round(const Value& weight, Plan& plan) {
    report_.bytes_before += std::ssize(*weight.data);
    if (const DType type = TypeFor(weight, plan.axes); type != weight.dtype) {
      absl::StatusOr<Rounded> rounded =
          type == DType::kInt8 ? ToInt8(weight, plan.axes, plan.for_products) : ToFloat16(weight);
      if (rounded.ok()) {
        plan.numbers =
            builder_.Constant(type, *FixedShape(weight), rounded->numbers,
                              absl::StrCat(weight.name, ".", formats::InfoOf(type).name));
        plan.numbers->is_weight = true;
        plan.scales = std::move(rounded->scales);
      } else {
        report_.unfit[weight.name.substr(0, weight.name.find(".folded"))] =
            rounded.status().message();
      }
    }
    report_.bytes_after += std::ssize(*(plan.numbers ? plan.numbers->data : weight.data)) +
                           std::ssize(plan.scales) * int64_t{sizeof(float)};
  }

  Tensor Scales(const Value& weight, const Ints& shape, const std::vector<Real>& elements) {
    const Tensor scales = builder_.Numbers(DType::kFloat32, shape, elements);
    builder_.Rename(scales, weight.name + ".scales");
    scales->is_weight = true;
    return scales;
  }

  // Adds the nodes that compute the weight, in its old type, from the rounded numbers. They are not
  // a DequantizeLinear, which ONNX Runtime would compute anew in each run.
  void Widen(Value& weight, const Plan& plan) {
    if (plan.scales.empty()) return Define(weight, CastNode(plan.numbers, *weight.dtype));
    Ints shape = *FixedShape(weight);
    std::fill(shape.begin(), shape.begin() + plan.axes.first, 1);
    std::fill(shape.begin() + plan.axes.end, shape.end(), 1);
    const Tensor scales = Scales(weight, shape, {plan.scales.begin(), plan.scales.end()});
    Define(weight,
           Cast(Op("Mul", {CastNode(plan.numbers, DType::kFloat32), scales}), *weight.dtype));
  }

  // Stores a float64 constant as its distinct values and an index for each element. This is for a
  // front end's Fourier table, which must stay exact but would outweigh a small model.
  void LookUp(Value& table) {
    const std::optional<Palette> palette = table.data ? ToPalette(table) : std::nullopt;
    if (!palette) return;
    const int64_t count = std::ssize(*palette->values) / int64_t{sizeof(double)};
    const Tensor values = builder_.Constant(DType::kFloat64, {count}, palette->values);
    const Tensor places = builder_.Constant(DType::kInt16, *FixedShape(table), palette->places);
    Define(table, Op("Gather", {values, CastNode(places, DType::kInt32)}));
    table.data.reset();
  }

  void UseIntegers(Graph& graph) {
    std::unordered_map<const Value*, IntegerRows> rows;
    for (Node* node : std::exchange(graph.nodes, {})) {
      for (Graph* inner : GraphsWithin(*node)) UseIntegers(*inner);
      const std::optional<WeightProduct> product = ProductOf(*node);
      const Plan* plan = product ? &plans_.at(product->view.weight) : nullptr;
      if (!product || !product->suits_integers || plan->scales.empty() ||
          plan->axes.first != product->view.OwnAxis(1)) {
        graph.nodes.push_back(node);
        continue;
      }
      builder_.current = &graph;
      IntegerRows& left = rows[node->inputs[0]];
      if (!left.numbers) left = RoundRows(Cast(node->in(0), DType::kFloat32));
      const Tensor result = Cast(Multiply(left, *product, *plan), node->in(1).dtype());
      Define(*node->outputs[0], node->in(2) ? Op("Add", {result, node->in(2)}) : result);
      ++report_.integer_products;
    }
  }

  // Rounds each row of `x` with a scale of its own. DynamicQuantizeLinear has one scale for a whole
  // batch. A sequence's result would then depend on the others, on the padding, and on how a stream
  // is cut.
  IntegerRows RoundRows(Tensor x) {
    // ReduceMax and rounding would lose a NaN, so the row's sum carries it into the result.
    const Tensor nan_or_zero = Op("Mul", {Op("ReduceSum", {x, last_axis_}), zero_});
    const Tensor largest = Op("Max", {Op("ReduceMax", {Op("Abs", {x}), last_axis_}), least_});
    return {Op("QuantizeLinear", {Op("Div", {x, largest}), step_, zero_point_}),
            Op("Add", {largest, nan_or_zero})};
  }

  Tensor Multiply(const IntegerRows& left, const WeightProduct& product, const Plan& plan) {
    const WeightView& view = product.view;
    Tensor right = plan.numbers;
    for (const auto& [axis, size] : {std::pair{view.OwnAxis(0), product.inputs},
                                     std::pair{view.OwnAxis(1), product.outputs}}) {
      if (size != right.dim(axis).fixed)
        right = Slice(right, axis, view.starts[axis], view.starts[axis] + size);
    }
    if (view.is_transposed) right = SwapAxes(right, 0, 1);
    std::vector<Real> scales(product.outputs);
    for (int64_t i = 0; i < product.outputs; ++i)
      scales[i] = plan.scales[view.starts[view.OwnAxis(1)] + i] / 127;
    const Tensor sums = Op("MatMulInteger", {left.numbers, right, zero_point_});
    const Tensor scaled = Op(
        "Mul", {CastNode(sums, DType::kFloat32), Scales(*view.weight, {product.outputs}, scales)});
    return Op("Mul", {scaled, left.largest});
  }

  // Removes the slices and transpositions of weights that no product reads any more. It also
  // collects, in `needed`, the values that the remaining nodes use.
  static void DropUnusedViews(Graph& graph, std::unordered_set<const Value*>& needed) {
    needed.insert(graph.outputs.begin(), graph.outputs.end());
    const auto is_unused_view = [&](Value* it) { return !needed.contains(it) && ViewOf(it); };
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (std::ranges::all_of((*node)->outputs, is_unused_view)) {
        *node = nullptr;
        continue;
      }
      if ((*node)->function == nullptr)
        needed.insert((*node)->inputs.begin(), (*node)->inputs.end());
      for (Graph* inner : GraphsWithin(**node)) DropUnusedViews(*inner, needed);
    }
    std::erase(graph.nodes, nullptr);
  }

  // A local function takes its weights as arguments, and those are now others.
  void UpdateCalls(const Graph& graph) const {
    for (Node* node : graph.nodes) {
      if (node->function == nullptr) continue;
      UpdateCalls(*node->function);
      node->function->inputs.clear();
      node->inputs = node->function->inputs = FunctionInputs(*node->function, embed_below_);
    }
  }

  Builder& builder_;
  const int64_t embed_below_;
  const ShrinkOptions& options_;
  std::unordered_map<const Value*, Plan> plans_;
  std::vector<Value*> in_order_;     // Their keys, so that equal models are written equally.
  std::vector<Value*> wide_tables_;  // In float64, and no weights.
  const Tensor zero_point_ = builder_.Scalar(DType::kUInt8, 128);
  const Tensor step_ = builder_.Scalar(DType::kFloat32, 1 / 127.0);
  const Tensor zero_ = builder_.Scalar(DType::kFloat32, 0);
  const Tensor least_ = builder_.Scalar(DType::kFloat32, 1e-30);
  const Tensor last_axis_ = builder_.Vector({-1});
  ShrinkReport report_;
};

}  // namespace

bool IsNamedBy(std::string_view weight, std::string_view name) {
  return weight.starts_with(name) && (weight.size() == name.size() || weight[name.size()] == '.');
}

absl::StatusOr<ShrinkReport> ShrinkWeights(Exported& model, const ShrinkOptions& options) {
  if (options.type != DType::kFloat16 && options.type != DType::kInt8)
    return Invalid("weights can become float16 or int8, not ", formats::InfoOf(options.type).name);
  try {
    return Shrinker(model, options).Run();
  } catch (const ConversionError& error) {
    return Invalid(error.what());
  }
}

}  // namespace cairn::exporter

// Patterns that bring linear layers, convolutions and embeddings into their fastest form.
#include <algorithm>
#include <numeric>

#include "worker/export/constants.h"
#include "worker/export/patterns/patterns.h"

namespace cairn::exporter {
namespace {

// ONNX Runtime's Add pays for each row of a bias, which outweighs the arithmetic of rows up to
// this length. Its Gemm does not, but is the slower for long rows.
constexpr int64_t kNarrowRow = 64;
// ONNX Runtime's fast convolutions take channels in blocks of 8 or 16, depending on the processor.
constexpr int64_t kChannelBlock = 16;
// The most elements of an embedding table that a runtime is to compute when it loads the model.
constexpr int64_t kLargestComputedTable = 1 << 19;

bool IsBiasOf(Tensor bias, Tensor y) {
  return IsFloat32(bias, 1) && IsStatic(bias) && y->shape && y.rank() > 0 &&
         bias.dim(0) == y.dim(-1);
}

// If `x` is a matrix with its rows spread over several axes, that matrix.
Tensor RowsOf(Tensor x) {
  const Node* reshape = MadeBy(x, "Reshape");
  const bool fits = reshape && IsFloat32(reshape->in(0), 2) && x->shape && x.rank() > 2 &&
                    x.dim(-1).fixed > 0 && x.dim(-1) == reshape->in(0).dim(1);
  return fits ? reshape->in(0) : Tensor();
}

// A linear layer with at most kNarrowRow outputs becomes a Gemm on the flattened rows.
Tensor NarrowLinear(const Node& node) {
  const Node* product = node.op == "Add" ? MadeOnlyBy(node.in(0), "MatMul") : nullptr;
  if (product == nullptr || !IsBiasOf(node.in(1), node.in(0))) return {};
  const Tensor x = product->in(0), weight = product->in(1);
  // ONNX Runtime does the same by itself where all sizes are fixed.
  if (!IsFloat32(weight, 2) || !x->shape || x.rank() < 3 || FixedShape(*x.value)) return {};
  const int64_t inputs = weight.dim(0).fixed, outputs = weight.dim(1).fixed;
  if (inputs <= 0 || outputs <= 0 || outputs > kNarrowRow) return {};
  const Tensor rows = RowsOf(x) ? RowsOf(x) : Reshape(x, {-1, inputs});
  return Reshape(Op("Gemm", {rows, weight, node.in(1)}), {ShapeOf(x, 0, -1), outputs});
}

// The reverse for more outputs: a Gemm between two reshapes becomes a MatMul and an Add.
Tensor WideLinear(const Node& node) {
  const Tensor y = node.out();
  const Node* gemm = MadeOnlyBy(RowsOf(y), "Gemm");
  if (!gemm || !gemm->attributes.empty() || y.dim(-1).fixed <= kNarrowRow) return {};
  const Node* flatten = MadeBy(gemm->in(0), "Reshape");
  const Tensor x = flatten ? flatten->in(0) : Tensor();
  if (!IsFloat32(x, y.rank()) || !IsBiasOf(gemm->in(2), y)) return {};
  if (!std::equal(x.shape().begin(), x.shape().end() - 1, y.shape().begin())) return {};
  return Op("MatMul", {x, gemm->in(1)}) + gemm->in(2);
}

// ONNX Runtime scales a product for free, if no bias stands between them.
Tensor ScaledLinear(const Node& node) {
  const std::optional<Scaled> scaled = MatchScaled(node.out());
  const Node* sum = scaled && scaled->factor < 1 ? MadeOnlyBy(scaled->x, "Add") : nullptr;
  if (!sum || !MadeOnlyBy(sum->in(0), "MatMul") || !IsBiasOf(sum->in(1), sum->in(0))) return {};
  return sum->in(0) * scaled->factor + sum->in(1) * scaled->factor;
}

// Pooling over time with a mask or with weights, [batch, time, 1], is a product.
Tensor WeightedSum(const Node& node) {
  const Node* product = node.op == "ReduceSum" ? MadeOnlyBy(node.in(0), "Mul") : nullptr;
  if (product == nullptr || Known(node.in(1)) != 1) return {};
  for (const int side : {0, 1}) {
    const Tensor x = product->in(side), weights = product->in(1 - side);
    if (!IsFloat32(x, 3) || weights->shape != Shape{x.dim(0), x.dim(1), {1}}) continue;
    const Tensor sum = Op("MatMul", {Unsqueeze(Squeeze(weights, {2}), {1}), x});
    return node.Get<int64_t>("keepdims", 1) == 1 ? sum : Squeeze(sum, {1});
  }
  return {};
}

// ONNX Runtime would join an Add and a Gelu into a kernel that is slower than the two. It does not
// do so if the bias is added by Sum.
Tensor GeluBias(const Node& node) {
  if (node.op != "Gelu" || node.Get<std::string>("approximate", "none") != "none") return {};
  const Node* sum = MadeOnlyBy(node.in(0), "Add");
  if (!sum || !IsBiasOf(sum->in(1), sum->in(0)) || FixedShape(*sum->inputs[0])) return {};
  return Redo(node, {Op("Sum", {sum->in(0), sum->in(1)})});
}

bool IsStaticConvolution1d(const Node& node, std::string_view op) {
  return node.op == op && IsFloat32(node.in(0), 3) && IsFloat32(node.in(1), 3) &&
         FixedShape(*node.inputs[1]) && IsStatic(node.in(1)) && IsStatic(node.in(2));
}

// If `x` is an image of height 1 without that axis, the image.
Tensor ImageOf(Tensor x) {
  const Node* squeeze = MadeBy(x, "Squeeze");
  const bool fits = squeeze && IsFloat32(squeeze->in(0), 4) && Known(squeeze->in(1)) == 2;
  return fits ? squeeze->in(0) : Tensor();
}

// ONNX Runtime has its fast kernels only for images, so a sequence becomes one of height 1.
Tensor ConvolveImage(const Node& conv, Tensor weight, Tensor bias) {
  const Ints pads = conv.Get<Ints>("pads", {0, 0});
  const Tensor y = Op("Conv", {Unsqueeze(conv.in(0), {2}), Unsqueeze(weight, {2}), bias},
                      {{"strides", Ints{1, conv.Get<Ints>("strides", {1})[0]}},
                       {"pads", Ints{0, pads[0], 0, pads[1]}},
                       {"dilations", Ints{1, conv.Get<Ints>("dilations", {1})[0]}},
                       {"group", conv.Get<int64_t>("group", 1)}});
  return Squeeze(WithShape(y, {conv.out().dim(0), weight.dim(0), {1}, conv.out().dim(2)}), {2});
}

// Makes a one-dimensional convolution two-dimensional, where the fast kernels fit it and pay off.
Tensor ConvAsImage(const Node& node) {
  if (!IsStaticConvolution1d(node, "Conv")) return {};
  const Tensor weight = node.in(1);
  const auto groups = node.Get<int64_t>("group", 1);
  const int64_t outputs = weight.dim(0).fixed / groups, inputs = weight.dim(1).fixed;
  const int64_t taps = weight.dim(2).fixed;
  const bool is_depthwise = inputs == 1 && outputs == 1;
  if ((is_depthwise ? groups : std::gcd(inputs, outputs)) % kChannelBlock != 0) return {};
  // The fast kernels must reorder their input and their output, unless an image comes before. The
  // plain kernels copy the input once for each tap, so the fast ones win with enough taps.
  constexpr int64_t kFewestDepthwiseTaps = 8;
  const bool pays = is_depthwise ? taps >= kFewestDepthwiseTaps : taps * inputs >= inputs + outputs;
  return pays || ImageOf(node.in(0)) ? ConvolveImage(node, weight, node.in(2)) : Tensor();
}

// A gated linear unit after a convolution, as in a conformer, becomes a convolution for each half.
// Splitting the result would take it out of the layout of the fast kernels.
Tensor GatedConv(const Node& node) {
  const Node* gate = node.op == "Mul" ? MadeOnlyBy(node.in(1), "Sigmoid") : nullptr;
  const Node* split = gate ? MadeOnlyBy(gate->in(0), "Split") : nullptr;
  const Node* conv = split ? MadeOnlyBy(split->in(0), "Conv") : nullptr;
  if (!conv || !IsStaticConvolution1d(*conv, "Conv") || !MadeOnlyBy(node.in(0), "Split")) return {};
  if (split->outputs != std::vector{node.inputs[0], gate->inputs[0]}) return {};
  const Tensor weight = conv->in(1), bias = conv->in(2);
  const int64_t half = node.in(0).dim(1).fixed;
  if (2 * half != weight.dim(0).fixed || conv->Get<int64_t>("group", 1) != 1) return {};
  if (std::gcd(half, weight.dim(1).fixed) % kChannelBlock != 0) return {};
  const auto from = [&](int64_t start) {
    const auto part = [&](Tensor it) { return it ? Slice(it, 0, start, start + half) : it; };
    return ConvolveImage(*conv, part(weight), part(bias));
  };
  return from(0) * Op("Sigmoid", {from(half)});
}

// Each of the `stride` phases of a transposed convolution's output is a plain convolution. That
// spares ONNX Runtime's slow summing of overlapping patches.
Tensor TransposedConv(const Node& node) {
  if (!IsStaticConvolution1d(node, "ConvTranspose")) return {};
  const Tensor x = node.in(0), weight = node.in(1), bias = node.in(2);
  const int64_t inputs = weight.dim(0).fixed, outputs = weight.dim(1).fixed;
  const int64_t stride = node.Get<Ints>("strides", {1})[0], taps = weight.dim(2).fixed / stride;
  const Ints pads = node.Get<Ints>("pads", {0, 0});
  const int64_t cut_at_end = pads[1] - node.Get<Ints>("output_padding", {0})[0];
  if (node.Get<int64_t>("group", 1) != 1 || node.Get<Ints>("dilations", {1})[0] != 1) return {};
  if (stride == 1 || taps * stride != weight.dim(2).fixed || cut_at_end < 0) return {};
  if (4 * outputs * stride < inputs) return {};  // There is then little to sum.
  const Tensor by_phase = Flip(Reshape(weight, {inputs, outputs, taps, stride}), 2);
  const Tensor filters = Flatten(Permute(by_phase, {1, 3, 0, 2}), 0, 1);
  const Tensor biases = bias ? Flatten(Expand(Unsqueeze(bias, {1}), {outputs, stride})) : Tensor();
  const Tensor phases = Op("Conv", {x, filters, biases}, {{"pads", Ints{taps - 1, taps - 1}}});
  const Tensor apart = Op("Reshape", {Unsqueeze(phases, {2}), Ints{0, outputs, stride, 0}});
  const Tensor whole = Flatten(SwapAxes(apart, 2, 3), 2);
  return Slice(whole, 2, pads[0], cut_at_end == 0 ? kEnd : -cut_at_end);
}

// The patterns above leave a Squeeze or a Reshape after their layer. This moves it past the
// elementwise operators and softmaxes that follow. ONNX Runtime then joins a layer with its
// activation and its residual sum, and reorders nothing between two convolutions.
Tensor KeepLayout(const Node& node) {
  const bool by_rows = (node.op == "Softmax" || node.op == "LogSoftmax") && IsAlongLastAxis(node);
  if ((!IsElementwise(node) && !by_rows) || !node.out()->shape) return {};
  Tensors all, full;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor x = all.emplace_back(node.in(i));
    if (!x || IsFloat32(x, 0)) continue;
    if (x->shape != node.out()->shape) return {};
    full.push_back(x);
  }
  const auto redo = [&](const std::function<Tensor(Tensor)>& arrange) {
    for (Tensor& x : all) {
      if (x && x.rank() > 0) x = arrange(x);
    }
    return by_rows ? Op(node.op, {all[0]}, {{"axis", -1}}) : Redo(node, all);
  };
  if (!by_rows && std::ranges::any_of(full, [](Tensor x) { return ImageOf(x).value; })) {
    return Squeeze(redo([](Tensor x) { return ImageOf(x) ? ImageOf(x) : Unsqueeze(x, {2}); }), {2});
  }
  if (full.empty() || !std::ranges::all_of(full, [](Tensor x) { return RowsOf(x).value; }))
    return {};
  const Node& reshape = *full[0]->producer;
  return Redo(reshape, {WithShape(redo(RowsOf), reshape.in(0).shape()), reshape.in(1)});
}

// A layer that takes each row of a small embedding by itself is applied to the table instead.
Tensor LayerOnTable(const Node& node) {
  const bool normalizes = node.op == "LayerNormalization" && IsAlongLastAxis(node);
  if (!normalizes && node.op != "MatMul" && !IsElementwise(node)) return {};
  const Tensor rows = normalizes ? Uncentred(node.in(0)) : node.in(0);
  // Centring reads the rows twice.
  const Node* lookup = MadeBy(rows, "Gather");
  if (lookup == nullptr || rows->uses - rows->shape_uses > 1 + normalizes) return {};
  const Tensor table = lookup->in(0), y = node.out();
  if (!IsFloat32(table, 2) || !IsStatic(table) || lookup->Get<int64_t>("axis", 0) != 0) return {};
  const int64_t count = table.dim(0).fixed, width = y->shape ? y.dim(-1).fixed : -1;
  if (count <= 0 || width <= 0) return {};
  if (count * std::max(width, table.dim(1).fixed) > kLargestComputedTable) return {};
  Tensors inputs = {table};
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const Tensor other = inputs.emplace_back(node.in(i));
    const bool is_for_a_row = node.op == "MatMul"
                                  ? IsFloat32(other, 2)
                                  : !other || IsFloat32(other, 0) || IsFloat32(other, 1);
    if (!is_for_a_row || !IsStatic(other)) return {};
  }
  if (normalizes) inputs[0] = table - Reduce("Mean", table, {1}, true);
  return Redo(*lookup, {Redo(node, inputs), lookup->in(1)});
}

}  // namespace

// A Reshape makes an output wait for the model's checks (see Builder::AfterChecks), and has to copy
// that output. Within the graph a Reshape copies nothing, so this moves it before the last layer.
Tensor CheckBeforeLastLayer(const Node& node) {
  const Node* sizes = node.op == "Reshape" && node.verbatim ? MadeBy(node.in(1), "Add") : nullptr;
  const Node* shape = sizes ? MadeOnlyBy(sizes->in(0), "Shape") : nullptr;
  const Tensor y = node.in(0);
  if (sizes == nullptr || y->uses > 1 + (shape && shape->inputs[0] == y.value)) return {};
  const Node* last = MadeBy(y, "MatMul") ? y->producer : MadeBy(y, "LogSoftmax");
  if (last == nullptr) return {};
  const Tensor x = last->in(0), same = Op("Shape", {x}) + sizes->in(1);
  Node check = node;
  check.inputs = {x.value, same.value};
  check.outputs.clear();
  const Tensor checked = y.builder().Add(check, 1)[0];
  checked->shape = x->shape;
  return Redo(*last, {checked, last->in(1)});
}

Patterns LayerPatterns() {
  static constexpr Pattern kPatterns[] = {
      {"LayerOnTable", LayerOnTable},     {"WideLinear", WideLinear},
      {"NarrowLinear", NarrowLinear},     {"ScaledLinear", ScaledLinear},
      {"TransposedConv", TransposedConv}, {"GatedConv", GatedConv},
      {"ConvAsImage", ConvAsImage},       {"KeepLayout", KeepLayout},
      {"WeightedSum", WeightedSum},       {"GeluBias", GeluBias}};
  return kPatterns;
}

}  // namespace cairn::exporter

// Pooling over windows, fixed or adaptive.
#include <algorithm>
#include <set>

#include "worker/export/constants.h"
#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

// The input and the windows of a pooling. Runtimes disagree about the last window that ceil_mode
// adds, so that attribute is never used, and the input is extended at its end instead.
struct Pool {
  int axes;
  bool batched;
  Tensor x;  // With a batch axis.
  Ints kernel, stride, padding, dilation;
  Operands extra;  // What ceil_mode adds at the end of each axis.

  Pool(const Call& c, int count)
      : axes(count),
        batched(c.Self().rank() == axes + 2),
        x(Batched(c.Self())),
        kernel(c.PerAxis("kernel_size", axes, 1)),
        stride(c.IntList("stride").empty() ? kernel : c.PerAxis("stride", axes, 1)),
        padding(c.PerAxis("padding", axes, 0)),
        dilation(c.PerAxis("dilation", axes, 1)),
        extra(axes, 0) {
    for (int i = 0; i < axes && c.Flag("ceil_mode"); ++i) {
      const Tensor size = Size(x, i + 2);
      const Tensor slack = size + (2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1);
      const Tensor last =
          Min((slack + (stride[i] - 1)) / stride[i], (size + (padding[i] - 1)) / stride[i]);
      extra[i] = Max(last * stride[i] - slack, 0);
    }
  }

  Tensor Batched(Tensor it) const { return batched ? it : Unsqueeze(it, {0}); }
  Tensor Unbatched(Tensor it) const { return batched ? it : Squeeze(it, {0}); }
  Tensor Extended(Tensor it, Real fill) const { return Pad(it, Operands(axes, 0), extra, fill); }
  Tensor Padded(Tensor it, Real fill) const {
    return Pad(it, {padding.begin(), padding.end()}, {padding.begin(), padding.end()}, fill);
  }
  Attributes Window(bool with_padding) const {
    Ints pads(2 * axes, 0);
    for (int i = 0; i < 2 * axes && with_padding; ++i) pads[i] = padding[i % axes];
    return {{"kernel_shape", kernel}, {"strides", stride}, {"pads", pads}};
  }
};

// Keeps ONNX Runtime from merging a Pad of zeros into the pooling after it, by putting a Max
// between them that changes no value. Merged, the result would be wrong: MaxPool pads with minus
// infinity, and version 1.23 miscounts AveragePool's padding unless it is the same on all sides.
Tensor KeepingPad(Tensor x) {
  const Node* pad = x->producer;
  return pad && pad->op == "Pad" && Known(pad->in(2)) == 0 ? Max(x, Lowest(x.dtype())) : x;
}

bool FollowsConvolution(Tensor x) {
  std::set<const Node*> seen;
  for (std::vector<const Value*> pending = {x.value}; !pending.empty();) {
    const Node* node = pending.back() ? pending.back()->producer : nullptr;
    pending.pop_back();
    if (!node || node->op == "Shape" || !seen.insert(node).second) continue;
    if (node->op == "Conv" || node->op == "ConvTranspose") return true;
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return false;
}

// The maxima, and their places within a channel if they are wanted.
Tensors PlainMaxPool(const Pool& pool, Tensor given, bool with_places) {
  Attributes attributes = pool.Window(true);
  attributes.push_back({"dilations", pool.dilation});
  const Tensor x = KeepingPad(pool.Extended(given, Lowest(given.dtype())));
  const Tensors pooled = Ops("MaxPool", {x}, attributes, with_places ? 2 : 1);
  if (!with_places) return {pool.Unbatched(pooled[0])};
  // ONNX counts through the whole extended tensor, and PyTorch through one channel.
  Tensor rest = pooled[1], index;
  for (int axis = pool.axes + 1; axis >= 2; --axis) {
    const Tensor term =
        Remainder(rest, Size(x, axis)) * Count(given, Iota(axis + 1, pool.axes + 2));
    index = index ? index + term : term;
    rest = rest / Size(x, axis);
  }
  return {pool.Unbatched(pooled[0]), pool.Unbatched(index)};
}

// ONNX Runtime's MaxPool may skip NaN, and never gives minus infinity. So a second MaxPool, over
// marks for the kinds of elements, finds the windows whose result must be one of those. That would
// slow down convolutional nets, so it is left out after a convolution unless indices are wanted.
Tensors MaxPool(const Call& c, int axes) {
  const Pool pool(c, axes);
  const Tensor x = pool.x;
  Tensors results = PlainMaxPool(pool, x, c.Wants(1));
  if (!IsFloat(x.dtype()) || (!c.Wants(1) && FollowsConvolution(x))) return results;
  // The mark is 0 for minus infinity, 1 for a number, and 2 or more for NaN. PyTorch gives the
  // place of a window's last NaN, so if places are wanted, the marks of NaN rise with the position.
  Tensor marks = Cast(IsNan(x), DType::kFloat32) * 2;
  if (c.Wants(1)) {
    marks =
        Doubles(marks) * Doubles(Reshape(Range(Count(x, Iota(2, axes + 2))), {ShapeOf(x, 2)}) + 1);
  }
  const Tensors found =
      PlainMaxPool(pool, marks + Cast(Less(-kInfinity, x), marks.dtype()), c.Wants(1));
  results[0] = Where(Less(1, found[0]), kNan, Where(Less(found[0], 1), -kInfinity, results[0]));
  if (c.Wants(1)) results[1] = Where(Equal(found[0], 1), results[1], found[1]);
  return results;
}

// What each window's mean over its whole kernel must be divided by.
Tensor Coverage(const Call& c, const Pool& pool) {
  if (c.Has("divisor_override")) {
    return c.builder.Scalar(pool.x.dtype(), c.Float("divisor_override") / Product(pool.kernel));
  }
  const Tensor ones = Full(c.builder, {1, 1, ShapeOf(pool.x, 2)}, pool.x.dtype(), 1);
  Attributes window = pool.Window(false);
  window.push_back({"count_include_pad", 1});
  const Tensor counted = pool.Extended(pool.Padded(ones, c.Flag("count_include_pad", true)), 0);
  return Op("AveragePool", {KeepingPad(counted)}, window);
}

Tensor AveragePool(const Call& c, int axes) {
  const Pool pool(c, axes);
  const bool plain = !c.Flag("ceil_mode") && !c.Has("divisor_override");
  const bool counts_padding = !plain || c.Flag("count_include_pad", true);
  // See KeepingPad for what ONNX Runtime makes of padding that differs between the axes.
  const bool padded_ahead = counts_padding && pool.padding != Ints(axes, pool.padding[0]);
  Attributes window = pool.Window(!padded_ahead);
  window.push_back({"count_include_pad", int64_t{counts_padding}});
  const Tensor x = pool.Extended(padded_ahead ? pool.Padded(pool.x, 0) : pool.x, 0);
  const Tensor mean = Op("AveragePool", {KeepingPad(x)}, window);
  return pool.Unbatched(plain ? mean : mean / Coverage(c, pool));
}

Tensor AveragePoolBackward(Call& c) {
  const Pool pool(c, 2);
  const Tensor shares =
      pool.Batched(c.Get("grad_output")) / Coverage(c, pool) / Product(pool.kernel);
  const Tensor ones = Full(c.builder, {1, 1, pool.kernel}, shares.dtype(), 1);
  const Tensor spread = Op("ConvTranspose", {Unsqueeze(Flatten(shares, 0, 1), {1}), ones},
                           {{"strides", pool.stride}});
  Operands before, after;
  for (int i = 0; i < 2; ++i) {
    before.emplace_back(-pool.padding[i]);
    after.emplace_back(Size(pool.x, i + 2) - Size(spread, i + 2) + pool.padding[i]);
  }
  return Reshape(Pad(spread, before, after), {ShapeOf(c.Self())});
}

// Where each of `count` adaptive windows over `size` starts, and where it ends.
std::pair<Tensor, Tensor> AdaptiveBounds(Tensor size, Tensor count) {
  const Tensor steps = Range(count) * size;
  return {steps / count, (steps + size + count - 1) / count};
}

// [size, count]: each position's share in each window's mean.
Tensor AdaptiveShares(Tensor size, Tensor count, DType dtype) {
  const auto [start, end] = AdaptiveBounds(size, count);
  const Tensor positions = Unsqueeze(Range(size), {1});
  return Cast(And(Not(Less(positions, start)), Less(positions, end)), dtype) /
         Cast(end - start, dtype);
}

Tensor AlongByMatrix(Tensor x, int axis, Tensor matrix) {
  return SwapAxes(MatMul(SwapAxes(x, axis, -1), matrix), axis, -1);
}

Tensors OutputSizes(const Call& c, int axes) {
  Tensors sizes;
  for (const Operand& size : c.Sizes("output_size")) sizes.push_back(Pack(c.builder, {size}));
  sizes.resize(axes, Tensor(sizes.at(0)));
  return sizes;
}

// Sums each window by itself. A product with the shares would spread a NaN over all of them.
Tensor AdaptiveMeans(Tensor x, int axis, Tensor count) {
  const Tensor size = Size(x, axis);
  const auto [start, end] = AdaptiveBounds(size, count);
  const Tensor places = AsColumn(Range(LargestCount(end - start))) + start;
  Operands after(x.rank() - axis, 0);
  const Operands before = after;
  after[0] = 1;
  const Tensor windows =
      Gather(Pad(x, before, after), Where(Less(places, end), places, size), axis);
  return Reduce("Sum", windows, {axis}) / AlongAxis(Cast(end - start, x.dtype()), axis, x.rank());
}

Tensor AdaptiveAverage(const Call& c, int axes) {
  Tensor x = c.Self();
  const Tensors counts = OutputSizes(c, axes);
  Ints whole;
  for (int i = 0; i < axes; ++i) {
    if (Known(counts[i]) == 1) whole.push_back(i - axes);
  }
  x = Reduce("Mean", x, whole, true);
  for (int i = 0; i < axes; ++i) {
    const int axis = x.rank() - axes + i;
    if (Known(counts[i]) == x.dim(axis).fixed || counts[i]->sizes == Shape{x.dim(axis)}) continue;
    if (Known(counts[i]) != 1) x = AdaptiveMeans(Widened(x), axis, counts[i]);
  }
  return x;
}

Tensors AdaptiveMax(const Call& c, int axes) {
  Tensor x = c.Self(), index;
  const Tensors counts = OutputSizes(c, axes);
  if (c.Wants(1)) {
    const Tensor places = Range(Count(x, Iota(x.rank() - axes, x.rank())));
    index = Expand(Reshape(places, {ShapeOf(x, -axes)}), {ShapeOf(x)});
  }
  for (int i = axes - 1; i >= 0; --i) {
    const int axis = x.rank() - axes + i;
    const auto [start, end] = AdaptiveBounds(Size(x, axis), counts[i]);
    const Tensor longest = (Size(x, axis) + counts[i] - 1) / counts[i] + 1;
    const Tensor places = Min(Unsqueeze(start, {1}) + Range(longest), Unsqueeze(end - 1, {1}));
    const Tensor windows = Gather(x, places, axis);
    x = ExtremeOrNan("Max", windows, {axis + 1}, false);
    if (!index) continue;
    const Tensor best = PlaceOfExtreme("Max", windows, axis + 1, true, /*last_nan=*/true);
    index = Squeeze(Op("GatherElements", {Gather(index, places, axis), best}, {{"axis", axis + 1}}),
                    {axis + 1});
  }
  return {x, index};
}

}  // namespace

void AddPooling(Dispatcher& t) {
  for (const int axes : {1, 2, 3}) {
    const std::string pool = absl::StrCat("_pool", axes, "d");
    t.Add("max" + pool + " max" + pool + "_with_indices",
          "self kernel_size stride padding dilation ceil_mode",
          [axes](Call& c) { return MaxPool(c, axes); });
    t.Add("avg" + pool,
          "self kernel_size stride padding ceil_mode count_include_pad divisor_override",
          [axes](Call& c) { return AveragePool(c, axes); });
    t.Add("adaptive_avg" + pool + (axes > 1 ? " _adaptive_avg" + pool : ""), "self output_size",
          [axes](Call& c) { return AdaptiveAverage(c, axes); });
    t.Add("adaptive_max" + pool, "self output_size",
          [axes](Call& c) { return AdaptiveMax(c, axes); });
  }
  t.Add("avg_pool2d_backward",
        "grad_output self kernel_size stride padding ceil_mode count_include_pad divisor_override",
        AveragePoolBackward);
  t.Add("_adaptive_avg_pool2d_backward", "grad_output self", [](Call& c) {
    Tensor x = c.Get("grad_output");
    for (const int axis : {-2, -1}) {
      const Tensor shares = AdaptiveShares(Size(c.Self(), axis), Size(x, axis), x.dtype());
      x = AlongByMatrix(x, axis, SwapAxes(shares, 0, 1));
    }
    return x;
  });
  t.Add("max_pool2d_with_indices_backward",
        "grad_output self kernel_size stride padding dilation ceil_mode indices", [](Call& c) {
          const Tensor sums =
              Op("ScatterElements",
                 {Flatten(FullLike(Widened(c.Self()), 0), -2), Flatten(c.Get("indices"), -2),
                  Flatten(Widened(c.Get("grad_output")), -2)},
                 {{"axis", -1}, {"reduction", "add"}});
          return Reshape(sums, {ShapeOf(c.Self())});
        });
}

}  // namespace cairn::exporter

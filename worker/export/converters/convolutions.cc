// Convolutions, and the gathering and summing of their patches.
#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

Ints Twice(Ints sizes) {
  const Ints copy = sizes;
  sizes.insert(sizes.end(), copy.begin(), copy.end());
  return sizes;
}

// ONNX infers no rank for a convolution whose kernel varies in size.
void GiveRank(Tensor y, int rank) {
  if (y->shape) return;
  y->shape = Shape(rank);
  for (Dim& dim : *y->shape) dim = y.builder().UnknownDim();
}

Tensor Convolve(const Call& c, bool transposed) {
  const Tensor weight = c.Get("weight"), given = c.Get("input");
  const int axes = weight.rank() - 2;
  const bool batched = given.rank() == weight.rank();
  const Ints dilations = c.PerAxis("dilation", axes, 1);
  const std::string named = c.Text("padding");
  Ints pads = Twice(named.empty() ? c.PerAxis("padding", axes, 0) : Ints(axes, 0));
  Ints kernel;
  for (int i = 0; i < axes; ++i) {
    kernel.push_back(weight.dim(i + 2).fixed);
    if (named != "same") continue;
    if (kernel[i] < 0) Refuse("padding='same' needs a kernel of fixed size");
    pads[i] = dilations[i] * (kernel[i] - 1) / 2;
    pads[axes + i] = dilations[i] * (kernel[i] - 1) - pads[i];
  }
  const Ints strides = c.PerAxis("stride", axes, 1);
  Attributes attributes = {{"strides", strides},
                           {"pads", pads},
                           {"dilations", dilations},
                           {"group", c.Int("groups", 1)}};
  if (transposed) attributes.push_back({"output_padding", c.PerAxis("output_padding", axes, 0)});
  const Tensor y = Op(transposed ? "ConvTranspose" : "Conv",
                      {batched ? given : Unsqueeze(given, {0}), weight, c.Get("bias")}, attributes);
  GiveRank(y, weight.rank());
  return batched ? y : Squeeze(y, {0});
}

// [N, C, spatial...] to [N, C, kernel..., positions...].
Tensor Patches(Tensor x, const Operands& kernel, const Call& c) {
  const int axes = static_cast<int>(kernel.size());
  const Ints padding = c.PerAxis("padding", axes, 0), stride = c.PerAxis("stride", axes, 1);
  x = Pad(x, {padding.begin(), padding.end()}, {padding.begin(), padding.end()});
  Ints order = Iota(0, 2 + 2 * axes);
  for (int i = 0; i < axes; ++i) {
    x = Windows(x, 2 + 2 * i, kernel[i], stride[i], c.PerAxis("dilation", axes, 1)[i]);
    order[2 + i] = 3 + 2 * i;
    order[2 + axes + i] = 2 + 2 * i;
  }
  return Permute(x, order);
}

Tensor Im2Col(Call& c) {
  const bool batched = c.Self().rank() == 4;
  const Tensor patches =
      Patches(batched ? c.Self() : Unsqueeze(c.Self(), {0}), c.Sizes("kernel_size"), c);
  const Tensor columns = Flatten(Flatten(patches, 4), 1, 3);
  return batched ? columns : Squeeze(columns, {0});
}

Tensor Col2Im(Call& c) {
  const bool batched = c.Self().rank() == 3;
  const Tensor image = Op("Col2Im",
                          {batched ? c.Self() : Unsqueeze(c.Self(), {0}),
                           Pack(c.builder, c.Sizes("output_size")), c.PerAxis("kernel_size", 2, 1)},
                          {{"dilations", c.PerAxis("dilation", 2, 1)},
                           {"pads", Twice(c.PerAxis("padding", 2, 0))},
                           {"strides", c.PerAxis("stride", 2, 1)}});
  return batched ? image : Squeeze(image, {0});
}

Tensors ConvolutionBackward(Call& c) {
  const Tensor gradient = c.Get("grad_output"), x = c.Get("input"), weight = c.Get("weight");
  const bool transposed = c.Flag("transposed");
  const int axes = weight.rank() - 2;
  const int64_t groups = c.Int("groups");
  const Ints padding = c.PerAxis("padding", axes, 0);
  Operands kernel;
  Ints summed = Iota(1, x.rank());
  summed[0] = 0;
  for (int i = 0; i < axes; ++i) kernel.emplace_back(Size(weight, i + 2));
  Tensor to_input = Op(transposed ? "Conv" : "ConvTranspose", {gradient, weight},
                       {{"strides", c.PerAxis("stride", axes, 1)},
                        {"dilations", c.PerAxis("dilation", axes, 1)},
                        {"pads", Twice(transposed ? padding : Ints(axes, 0))},
                        {"group", groups}});
  GiveRank(to_input, x.rank());
  // The last positions of the input may have been in no window.
  Operands before, after;
  for (int i = 0; i < axes; ++i) {
    before.emplace_back(transposed ? 0 : -padding[i]);
    after.emplace_back(Size(x, i + 2) - Size(to_input, i + 2) - before.back());
  }
  to_input = Pad(to_input, before, after);
  const Tensor patches = Patches(transposed ? gradient : x, kernel, c),
               narrow = transposed ? x : gradient;
  const Operands grouped = {Size(x, 0), groups, -1, Count(narrow, Iota(2, x.rank()))};
  const Tensor products =
      MatMul(Reshape(narrow, grouped), SwapAxes(Reshape(patches, grouped), 2, 3));
  return {to_input, Reshape(Reduce("Sum", products, {0}), {ShapeOf(weight)}),
          Reduce("Sum", gradient, summed)};
}

}  // namespace

void AddConvolutions(Dispatcher& t) {
  t.Add("convolution _convolution",
        "input weight bias stride padding dilation transposed output_padding groups",
        [](Call& c) { return Convolve(c, c.Flag("transposed")); });
  t.Add("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding",
        "input weight bias stride padding dilation groups",
        [](Call& c) { return Convolve(c, false); });
  t.Add("conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
        "input weight bias stride padding output_padding groups dilation",
        [](Call& c) { return Convolve(c, true); });
  t.Add("convolution_backward",
        "grad_output input weight bias_sizes stride padding dilation transposed output_padding "
        "groups",
        ConvolutionBackward);
  t.Add("im2col", "self kernel_size dilation padding stride", Im2Col);
  t.Add("col2im", "self output_size kernel_size dilation padding stride", Col2Im);
}

}  // namespace cairn::exporter

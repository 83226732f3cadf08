#include "worker/toolkit/train/interpreter/fused_operators.h"

#include <ATen/ExpandUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/glu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/interpreter/cpu_layers.h"
#include "worker/toolkit/train/interpreter/gpu_layers.h"

namespace cairn::train {
namespace {

using torch::autograd::AutogradContext;

bool SuitsCpuKernels(const at::Tensor& x) {
  return x.is_cpu() && x.scalar_type() == at::kFloat && x.numel() > 0;
}

bool IsAutocast(const at::Tensor& x) {
  return at::autocast::is_autocast_enabled(x.device().type());
}

at::ScalarType AutocastType(const at::Tensor& x) {
  return at::autocast::get_autocast_dtype(x.device().type());
}

at::Tensor AsType(const at::Tensor& x, at::ScalarType type) {
  return x.scalar_type() == type ? x : x.to(type);
}

// Autograd's own way back through at::linear makes three times as many calls. The float32 weights
// are converted to the type of x.
struct RowsLinear : torch::autograd::Function<RowsLinear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
    const at::Tensor factor = AsType(weight, x.scalar_type());
    context->save_for_backward({x, factor});
    context->saved_data["has_bias"] = bias.has_value();
    return at::linear(x, factor, bias ? AsType(*bias, x.scalar_type()) : bias);
  }

  static Tensors backward(AutogradContext* context, const Tensors& given) {
    const Tensors saved = context->get_saved_variables();
    const at::Tensor& gradient = given[0];
    // From Ampere on, a card writes its float32 sums as they are, which saves two conversions.
    const bool widens = gradient.scalar_type() != at::kFloat && !gradient.is_cpu() &&
                        CurrentGpu().card.architecture >= 80;
    Tensors gradients = {
        context->needs_input_grad(0) ? gradient.mm(saved[1]) : at::Tensor(),
        widens ? at::mm(gradient.t(), saved[0], at::kFloat) : gradient.t().mm(saved[0]),
        {}};
    if (context->saved_data["has_bias"].toBool())
      gradients[2] = widens ? gradient.sum(0, /*keepdim=*/false, at::kFloat) : gradient.sum(0);
    return gradients;
  }
};

at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, std::optional<at::Tensor> bias) {
  const bool is_plain = weight.dim() == 2 && weight.scalar_type() == at::kFloat && x.dim() > 0 &&
                        x.size(-1) == weight.size(1) &&
                        (!bias || bias->sizes() == at::IntArrayRef{weight.size(0)});
  if (is_plain && SuitsCpuKernels(x) && SuitsCpuKernels(weight) && !IsAutocast(x) &&
      (!bias || SuitsCpuKernels(*bias))) {
    return cpu::Linear(x, weight, bias);
  }
  if (!is_plain || x.dim() != 2 || !weight.requires_grad()) return at::linear(x, weight, bias);
  if (!IsAutocast(x)) return RowsLinear::apply(x, weight, bias);
  return RowsLinear::apply(AsType(x, AutocastType(x)), weight, bias);
}

// Tensors of one shape, joined along their first axis.
struct JoinedRows : torch::autograd::Function<JoinedRows> {
  static at::Tensor forward(AutogradContext* context, at::TensorList parts) {
    context->saved_data["parts"] = std::ssize(parts);
    return at::cat(parts);
  }

  static Tensors backward(AutogradContext* context, const Tensors& given) {
    return given[0].chunk(context->saved_data["parts"].toInt());
  }
};

// (x, rate)
at::Tensor SiluDropout(const Values& it) {
  const at::Tensor& x = it[0].toTensor();
  const double rate = it[1].toDouble();
  if (SuitsCpuKernels(x)) return cpu::Dropout(x, {.rate = rate, .applies_silu = true});
  const at::Tensor result = gpu::Dropout(x, {.rate = rate, .applies_silu = true});
  return result.defined() ? result : Dropout(at::silu(x), rate);
}

// (x, weight, bias, is_for_products, applies_silu)
at::Tensor LayerNorm(const Values& it) {
  const at::Tensor &x = it[0].toTensor(), &weight = it[1].toTensor(), &bias = it[2].toTensor();
  const bool applies_silu = it[4].toBool();
  const at::ScalarType type = IsAutocast(x) && it[3].toBool() ? AutocastType(x) : at::kFloat;
  at::Tensor result = gpu::LayerNorm(x, weight, bias, type, applies_silu);
  if (result.defined()) return result;
  result = at::layer_norm(x, weight.sizes(), weight, bias);
  return applies_silu ? SiluDropout({result, 0.0}) : result;
}

// (residual, branch, share, rate)
at::Tensor AddDropout(const Values& it) {
  const at::Tensor &residual = it[0].toTensor(), &branch = it[1].toTensor();
  const double share = it[2].toDouble(), rate = it[3].toDouble();
  if (SuitsCpuKernels(residual) && SuitsCpuKernels(branch))
    return cpu::Dropout(branch, {.rate = rate, .scale = share}, residual);
  const at::Tensor result = gpu::Dropout(branch, {.rate = rate, .scale = share}, residual);
  return result.defined() ? result : residual.add(Dropout(branch, rate), share);
}

// (x [batch * time, 2 dim], lengths, padding [batch, time, 1], weight, bias, is_causal)
at::Tensor GatedDepthwise(const Values& it) {
  const at::Tensor &x = it[0].toTensor(), &padding = it[2].toTensor();
  const at::Tensor &weight = it[3].toTensor(), &bias = it[4].toTensor();
  const bool is_causal = it[5].toBool();
  if (SuitsCpuKernels(x)) return cpu::GatedDepthwise(x, it[1].toTensor(), weight, bias, is_causal);
  if (at::Tensor result = gpu::GatedDepthwise(x, it[1].toTensor(), weight, bias, is_causal);
      result.defined()) {
    return result;
  }
  const int64_t dim = weight.size(0), taps = weight.size(2);
  at::Tensor gated = at::glu(x).view({padding.size(0), -1, dim}).masked_fill(padding, 0);
  if (is_causal) gated = at::constant_pad_nd(gated, {0, 0, taps - 1, 0});
  return at::conv1d(gated.transpose(1, 2), weight, bias, /*stride=*/1,
                    /*padding=*/is_causal ? 0 : taps / 2, /*dilation=*/1, /*groups=*/dim)
      .transpose(1, 2)
      .reshape({-1, dim});
}

// (image [batch, channels, time, width], lengths, padding [batch, 1, time, 1], weight, bias)
at::Tensor HalvingConvolution(const Values& it) {
  const at::Tensor &image = it[0].toTensor(), &weight = it[3].toTensor(), &bias = it[4].toTensor();
  if (SuitsCpuKernels(image) && !IsAutocast(image))
    return cpu::HalvingConvolution(image, it[1].toTensor(), weight, bias);
  return at::conv2d(image.masked_fill(it[2].toTensor(), 0), weight, bias, /*stride=*/2,
                    /*padding=*/1)
      .relu();
}

// From queries [batch, heads, time, size] and distances [2 time, heads * size] to a score for each
// query and key, scaled as attention scales its own, and with `key_bias` added.
struct ScoresByDistance : torch::autograd::Function<ScoresByDistance> {
  // Reading the rows one element shorter shifts each against the one before.
  static at::Tensor ByKey(const at::Tensor& by_distance) {
    const int64_t time = by_distance.size(2);
    return by_distance.as_strided({by_distance.size(0), by_distance.size(1), time, time},
                                  {by_distance.stride(0), by_distance.stride(1), 2 * time - 1, 1},
                                  time - 1);
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& queries,
                            const at::Tensor& distances, const at::Tensor& key_bias) {
    const int64_t heads = queries.size(1), size = queries.size(3);
    const at::Tensor by_head = distances.contiguous().as_strided({heads, size, distances.size(0)},
                                                                 {size, 1, heads * size});
    context->save_for_backward({queries, by_head});
    return key_bias.add(ByKey(queries.matmul(by_head)), 1 / std::sqrt(size));
  }

  static Tensors backward(AutogradContext* context, const Tensors& given) {
    const Tensors saved = context->get_saved_variables();
    const at::Tensor by_distance = given[0].new_zeros(
        {given[0].size(0), given[0].size(1), given[0].size(2), saved[1].size(2)});
    ByKey(by_distance).add_(given[0], 1 / std::sqrt(saved[0].size(3)));
    const at::Tensor by_head = saved[0].mT().matmul(by_distance).sum(0).contiguous();
    // From [heads, size, 2 time], of which the first two axes are one again.
    const int64_t rows = by_head.size(2);
    return {by_distance.matmul(saved[1].mT()),
            by_head.as_strided({rows, by_head.numel() / rows}, {1, rows}),
            {}};
  }
};

// (projected [batch * time, 3 dim], distances [2 time, dim], content_bias, position_bias, lengths,
// key_bias [batch, 1, 1 or time, time], rate, chunk, left_context). The two biases are [heads, 1,
// dim / heads]. The last two say what `key_bias` does, as ops::AttentionWindow.
at::Tensor RelativeAttention(const Values& it) {
  const at::Tensor &projected = it[0].toTensor(), &distances = it[1].toTensor();
  const at::Tensor &content_bias = it[2].toTensor(), &position_bias = it[3].toTensor();
  const at::Tensor& lengths = it[4].toTensor();
  const double rate = it[6].toDouble();
  const ops::AttentionWindow window{it[7].toInt(), it[8].toInt()};
  if (SuitsCpuKernels(projected) && rate == 0)
    return cpu::RelativeAttention(projected, distances, content_bias, position_bias, lengths,
                                  window);
  if (at::Tensor result = gpu::RelativeAttention(projected, distances, content_bias, position_bias,
                                                 lengths, rate, window);
      result.defined()) {
    return result;
  }
  const int64_t heads = content_bias.size(0), size = content_bias.size(2);
  const at::ScalarType type = projected.scalar_type();
  const Tensors parts =
      projected.view({lengths.size(0), -1, 3, heads, size}).permute({2, 0, 3, 1, 4}).unbind();
  const at::Tensor scores = ScoresByDistance::apply(parts[0].add(AsType(position_bias, type)),
                                                    distances, AsType(it[5].toTensor(), type));
  return at::scaled_dot_product_attention(parts[0].add(AsType(content_bias, type)), parts[1],
                                          parts[2], scores, rate)
      .transpose(1, 2)
      .reshape({-1, heads * size});
}

// (rows, padding, weight, bias, running_mean, running_var, momentum, epsilon), for training. The
// padding gets the weight 0, since picking out the other rows would wait for their number.
at::Tensor BatchNormOfRealRows(const Values& it) {
  const at::Tensor padding = it[1].toTensor().reshape({-1, 1});
  const at::Tensor rows = it[0].toTensor().to(at::kFloat).masked_fill(padding, 0);
  const at::Tensor count = padding.logical_not().sum().clamp_min(1);
  const at::Tensor mean = rows.sum(0).div(count);
  const at::Tensor centred = rows.sub(mean).masked_fill(padding, 0);
  const at::Tensor squares = centred.square().sum(0);
  const double momentum = it[6].toDouble(), epsilon = it[7].toDouble();
  it[4].toTensor().lerp_(mean.detach(), momentum);
  it[5].toTensor().lerp_(squares.detach().div(count.sub(1).clamp_min(1)), momentum);
  const at::Tensor scale = squares.div(count).add(epsilon).rsqrt().mul(it[2].toTensor());
  return AsType(at::addcmul(it[3].toTensor(), centred, scale), it[0].toTensor().scalar_type());
}

}  // namespace

at::Tensor Dropout(const at::Tensor& x, double rate) {
  if (rate <= 0) return x;
  if (rate >= 1 || !x.is_cpu() || x.numel() == 0 || x.element_size() > 4 || !x.is_floating_point())
    return at::dropout(x, rate, /*train=*/true);
  if (!x.is_contiguous()) {
    // The result is laid out as x is. In a user's module the layout decides whether a later
    // contiguous() or view() shares memory, and so what an operation in place changes.
    const std::vector<int64_t> strides = at::infer_dense_strides(x.sizes(), x.strides());
    std::vector<int64_t> order(x.dim());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return strides[axis]; });
    std::vector<int64_t> back(x.dim());
    for (int64_t i = 0; i < x.dim(); ++i) back[order[i]] = i;
    return Dropout(x.permute(order).contiguous(), rate).permute(back);
  }
  // LibTorch's would draw a double from a Mersenne Twister for each element, on one thread.
  return AsType(cpu::Dropout(AsType(x, at::kFloat), {.rate = rate}), x.scalar_type());
}

Kernel FindFusedOperator(const std::string& op) {
  static const std::map<std::string, at::Tensor (*)(const Values&)> operators = {
      {"aten::dropout",
       [](const Values& it) {
         return Dropout(it[0].toTensor(), it[2].toBool() * it[1].toDouble());
       }},
      {"aten::linear",
       [](const Values& it) {
         return Linear(it[0].toTensor(), it[1].toTensor(), it[2].toOptional<at::Tensor>());
       }},
      {"fused::add_dropout", AddDropout},
      {"fused::batch_norm", BatchNormOfRealRows},
      {"fused::gated_depthwise", GatedDepthwise},
      {"fused::halving_convolution", HalvingConvolution},
      {"fused::join_rows",
       [](const Values& it) { return JoinedRows::apply(at::TensorList(TensorsOf(it[0]))); }},
      {"fused::layer_norm", LayerNorm},
      {"fused::relative_attention", RelativeAttention},
      {"fused::silu_dropout", SiluDropout}};
  const auto found = operators.find(op);
  if (found == operators.end()) return nullptr;
  return [compute = found->second](Values& stack) { stack = {compute(stack)}; };
}

}  // namespace cairn::train

#include "worker/toolkit/train/interpreter/gpu_layers.h"

#include <ATen/ops/bmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randint.h>
#include <torch/csrc/autograd/custom_function.h>

#include "worker/toolkit/train/device/runtime.h"

namespace cairn::train::gpu {
namespace {

namespace layers = ops::layers;
using Context = torch::autograd::AutogradContext;
using TensorList = torch::autograd::variable_list;

// They are made for each launch, since the current stream is another one while a step is recorded.
std::unique_ptr<layers::Kernels> Kernels() { return CurrentGpu().accelerator.LayerKernels(); }

bool SuitsKernels(const at::Tensor& x, int64_t width) {
  return !x.is_cpu() && x.numel() > 0 && width % layers::kVector == 0 &&
         (x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16);
}

// A weight is a view of one flat tensor, and so may begin anywhere.
at::Tensor Aligned(const at::Tensor& x) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(x.const_data_ptr()) % 16 == 0;
  return is_aligned && x.is_contiguous() ? x : x.clone(at::MemoryFormat::Contiguous);
}

layers::Reals RealsOf(const at::Tensor& x) {
  if (!x.defined()) return {};
  return {x.data_ptr(), x.scalar_type() == at::kBFloat16};
}

at::Tensor NewLike(const at::Tensor& x, at::IntArrayRef shape, at::ScalarType type) {
  return at::empty(shape, x.options().dtype(type));
}

// Has `write` fill `count` float32 parts of the given shape, and returns their sum.
at::Tensor SumOfParts(const at::Tensor& x, int64_t count, at::IntArrayRef shape,
                      const std::function<void(float* parts)>& write) {
  const at::Tensor sums = NewLike(x, shape, at::kFloat);
  const c10::DataPtr parts = x.storage().allocator()->allocate(count * sums.nbytes());
  write(static_cast<float*>(parts.get()));
  Kernels()->SumParts(static_cast<float*>(parts.get()), count, sums.numel(),
                      sums.data_ptr<float>());
  return sums;
}

// From the device's generator, which also gives each replay of a graph new numbers.
at::Tensor NewSeed(const at::Tensor& x, double rate) {
  return rate > 0 ? at::randint(INT64_MAX, {1}, x.options().dtype(at::kLong)) : at::Tensor();
}

layers::Mask MaskOf(double rate, const at::Tensor& seed) {
  return {static_cast<float>(rate), seed.defined() ? seed.const_data_ptr<int64_t>() : nullptr};
}

struct DropoutStep : torch::autograd::Function<DropoutStep> {
  static at::Tensor forward(Context* context, const at::Tensor& given,
                            const std::optional<at::Tensor>& residual,
                            const DropoutOptions& options) {
    const at::Tensor x = Aligned(given), seed = NewSeed(x, options.rate);
    const at::Tensor base = residual ? Aligned(*residual) : at::Tensor();
    const at::Tensor result = NewLike(
        x, x.sizes(), c10::promoteTypes(x.scalar_type(), (residual ? base : x).scalar_type()));
    Kernels()->Forward({x.numel(), RealsOf(x), options.applies_silu, MaskOf(options.rate, seed),
                        static_cast<float>(options.scale)},
                       RealsOf(base), RealsOf(result));
    context->save_for_backward({options.applies_silu ? x : at::Tensor(), seed});
    context->saved_data = {{"rate", options.rate},
                           {"scale", options.scale},
                           {"type", x.scalar_type()},
                           {"has_residual", residual.has_value()}};
    return result;
  }

  static TensorList backward(Context* context, const TensorList& given) {
    const TensorList saved = context->get_saved_variables();
    auto& data = context->saved_data;
    const at::Tensor gradient = Aligned(given[0]);
    const at::Tensor grad_x = NewLike(gradient, gradient.sizes(), data["type"].toScalarType());
    Kernels()->Backward(
        {gradient.numel(), RealsOf(saved[0]), saved[0].defined(),
         MaskOf(data["rate"].toDouble(), saved[1]), static_cast<float>(data["scale"].toDouble())},
        RealsOf(gradient), RealsOf(grad_x));
    return {grad_x, data["has_residual"].toBool() ? gradient : at::Tensor(), {}};
  }
};

struct LayerNormStep : torch::autograd::Function<LayerNormStep> {
  // From x, the weight and the bias.
  static layers::LayerNorm Problem(const TensorList& it, bool applies_silu) {
    return {
        it[0].numel() / it[1].numel(), it[1].numel(), RealsOf(it[0]), it[1].const_data_ptr<float>(),
        it[2].const_data_ptr<float>(), applies_silu};
  }

  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, at::ScalarType type, bool applies_silu) {
    const TensorList saved = {Aligned(x), Aligned(weight), Aligned(bias)};
    const at::Tensor result = NewLike(x, x.sizes(), type);
    Kernels()->Forward(Problem(saved, applies_silu), RealsOf(result));
    context->save_for_backward(saved);
    context->saved_data["applies_silu"] = applies_silu;
    return result;
  }

  static TensorList backward(Context* context, const TensorList& given) {
    const TensorList saved = context->get_saved_variables();
    const layers::LayerNorm problem = Problem(saved, context->saved_data["applies_silu"].toBool());
    const at::Tensor &x = saved[0], gradient = Aligned(given[0]);
    const at::Tensor grad_x = NewLike(x, x.sizes(), x.scalar_type());
    const auto write = [&](float* parts) {
      Kernels()->Backward(problem, RealsOf(gradient), RealsOf(grad_x), parts);
    };
    const TensorList sums =
        SumOfParts(grad_x, Kernels()->PartsOf(problem), {2, problem.dim}, write).unbind();
    return {grad_x, sums[0], sums[1], {}, {}};
  }
};

struct DepthwiseStep : torch::autograd::Function<DepthwiseStep> {
  // From x, the lengths and the weights.
  static layers::Depthwise Problem(const TensorList& it, bool is_causal) {
    const int64_t batch = it[1].size(0), taps = it[2].size(2);
    return {batch,
            it[0].size(0) / batch,
            it[2].size(0),
            taps,
            is_causal ? taps - 1 : taps / 2,
            RealsOf(it[0]),
            it[1].const_data_ptr<int64_t>(),
            it[2].const_data_ptr<float>()};
  }

  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& lengths,
                            const at::Tensor& weight, const at::Tensor& bias, bool is_causal) {
    const TensorList saved = {Aligned(x), lengths.contiguous(), weight.contiguous()};
    const at::Tensor result = NewLike(x, {x.size(0), weight.size(0)}, x.scalar_type());
    const at::Tensor own_bias = Aligned(bias);
    Kernels()->Forward(Problem(saved, is_causal), own_bias.const_data_ptr<float>(),
                       RealsOf(result));
    context->save_for_backward(saved);
    context->saved_data["is_causal"] = is_causal;
    return result;
  }

  static TensorList backward(Context* context, const TensorList& given) {
    const TensorList saved = context->get_saved_variables();
    const layers::Depthwise problem = Problem(saved, context->saved_data["is_causal"].toBool());
    const at::Tensor &x = saved[0], gradient = Aligned(given[0]);
    const at::Tensor grad_x = NewLike(x, x.sizes(), x.scalar_type());
    const int64_t taps = problem.taps, channels = problem.channels;
    const at::Tensor sums =
        SumOfParts(grad_x, problem.tiles(), {taps + 1, channels}, [&](float* parts) {
          Kernels()->Backward(problem, RealsOf(gradient), RealsOf(grad_x), parts);
        });
    return {grad_x, {}, sums.as_strided({channels, 1, taps}, {1, 1, channels}), sums[taps], {}};
  }
};

// cuBLAS does the products, for each head of each sequence. The kernels in between write each
// matrix of scores once, where PyTorch's operators would copy, shift and mask it in turns.
struct AttentionStep : torch::autograd::Function<AttentionStep> {
  enum Part { kByContent, kByPosition, kKeys, kValues };

  // (heads, batch * rows, columns), as all sequences share a head's distances.
  static at::Tensor ByHead(const at::Tensor& x, int64_t heads) {
    return x.view({heads, -1, x.size(2)});
  }

  static at::Tensor forward(Context* context, const at::Tensor& given, const at::Tensor& distances,
                            const at::Tensor& content_bias, const at::Tensor& position_bias,
                            const at::Tensor& given_lengths, double rate,
                            ops::AttentionWindow window) {
    const at::Tensor projected = Aligned(given), lengths = given_lengths.contiguous();
    const int64_t batch = lengths.size(0), frames = projected.size(0) / batch;
    const int64_t heads = content_bias.size(0), size = content_bias.size(2);
    const layers::Attention problem{batch, frames, heads, size, lengths.const_data_ptr<int64_t>(),
                                    window};
    const int64_t rows = problem.rows();
    const at::ScalarType type = projected.scalar_type();
    const at::Tensor by_head = NewLike(projected, {4, heads * batch, rows, size}, type);
    const TensorList biases = {Aligned(content_bias), Aligned(position_bias)};
    Kernels()->SplitHeads(problem, RealsOf(projected), biases[0].const_data_ptr<float>(),
                          biases[1].const_data_ptr<float>(), RealsOf(by_head));
    const TensorList parts = by_head.unbind();
    const at::Tensor positions =
        (rows == frames ? distances
                        : at::constant_pad_nd(distances, {0, 0, 0, 2 * (rows - frames)}))
            .reshape({2 * rows, heads, size})
            .transpose(0, 1);
    const at::Tensor weights = parts[kByContent].bmm(parts[kKeys].mT());
    const at::Tensor by_distance = ByHead(parts[kByPosition], heads).bmm(positions.mT());
    const at::Tensor seed = NewSeed(projected, rate);
    const at::Tensor kept = rate > 0 ? NewLike(weights, weights.sizes(), type) : weights;
    Kernels()->Weigh(problem, RealsOf(weights), RealsOf(by_distance), MaskOf(rate, seed),
                     RealsOf(kept));
    context->save_for_backward({by_head, positions, weights, kept, lengths});
    context->saved_data = {
        {"frames", frames}, {"chunk", window.chunk}, {"left_context", window.left_context}};
    const at::Tensor result = NewLike(projected, {batch * frames, heads * size}, type);
    AsHeads(result, problem).copy_(Frames(kept.bmm(parts[kValues]), problem));
    return result;
  }

  static TensorList backward(Context* context, const TensorList& given) {
    const TensorList saved = context->get_saved_variables();
    const at::Tensor &positions = saved[1], &weights = saved[2], &kept = saved[3];
    auto& data = context->saved_data;
    const int64_t batch = saved[4].size(0), frames = data["frames"].toInt();
    const int64_t heads = positions.size(0), size = positions.size(2), rows = weights.size(1);
    const layers::Attention problem{batch,
                                    frames,
                                    heads,
                                    size,
                                    saved[4].const_data_ptr<int64_t>(),
                                    {data["chunk"].toInt(), data["left_context"].toInt()}};
    const at::ScalarType type = weights.scalar_type();
    const at::Tensor grad_mixed = NewLike(weights, {heads * batch, rows, size}, type);
    if (rows > frames) grad_mixed.zero_();
    Frames(grad_mixed, problem).copy_(AsHeads(given[0].contiguous(), problem));

    const at::Tensor grad_by_head = NewLike(weights, saved[0].sizes(), type);
    const TensorList parts = saved[0].unbind();
    TensorList grads = grad_by_head.unbind();
    at::bmm_out(grads[kValues], kept.mT(), grad_mixed);
    const at::Tensor grad_scores = grad_mixed.bmm(parts[kValues].mT());
    const at::Tensor grad_by_distance = NewLike(weights, {heads * batch, rows, 2 * rows}, type);
    Kernels()->WeighBackward(problem, RealsOf(weights), RealsOf(kept), RealsOf(grad_scores),
                             RealsOf(grad_by_distance));
    at::bmm_out(grads[kByContent], grad_scores, parts[kKeys]);
    at::bmm_out(grads[kKeys], grad_scores.mT(), parts[kByContent]);
    at::Tensor grad_by_position = ByHead(grads[kByPosition], heads);
    at::bmm_out(grad_by_position, ByHead(grad_by_distance, heads), positions);
    // One product for each head alone would be too few to fill the card.
    const at::Tensor grad_positions =
        grad_by_distance.mT().bmm(parts[kByPosition]).view({heads, batch, 2 * rows, size}).sum(1);

    const at::Tensor grad_projected = NewLike(weights, {batch * frames, 3 * heads * size}, type);
    Kernels()->JoinHeadGradients(problem, RealsOf(grad_by_head), RealsOf(grad_projected));
    const TensorList grad_biases = grad_by_head.narrow(0, kByContent, 2)
                                       .view({2, heads, -1, size})
                                       .sum(2, /*keepdim=*/true, at::kFloat)
                                       .unbind();
    return {grad_projected,
            grad_positions.narrow(1, 0, 2 * frames).transpose(0, 1).reshape({2 * frames, -1}),
            grad_biases[0],
            grad_biases[1],
            {},
            {},
            {}};
  }

  // Two views of the shape (heads, batch, frames, size): of the layer's rows, and of a product's.
  static at::Tensor AsHeads(const at::Tensor& x, const layers::Attention& p) {
    const int64_t dim = p.heads * p.size;
    return x.as_strided({p.heads, p.batch, p.frames, p.size}, {p.size, p.frames * dim, dim, 1});
  }
  static at::Tensor Frames(const at::Tensor& x, const layers::Attention& p) {
    return x.as_strided({p.heads, p.batch, p.frames, p.size},
                        {p.batch * x.stride(0), x.stride(0), p.size, 1});
  }
};

}  // namespace

at::Tensor Dropout(const at::Tensor& x, const DropoutOptions& options,
                   const std::optional<at::Tensor>& residual) {
  if (!SuitsKernels(x, x.numel())) return {};
  if (residual && (!SuitsKernels(*residual, x.numel()) || residual->sizes() != x.sizes()))
    return {};
  return DropoutStep::apply(x, residual, options);
}

at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     at::ScalarType result_type, bool applies_silu) {
  if (!SuitsKernels(x, weight.numel()) || weight.numel() > layers::LayerNorm::kMostDim) return {};
  return LayerNormStep::apply(x, weight, bias, result_type, applies_silu);
}

at::Tensor GatedDepthwise(const at::Tensor& x, const at::Tensor& lengths, const at::Tensor& weight,
                          const at::Tensor& bias, bool is_causal) {
  if (!SuitsKernels(x, weight.size(0)) || weight.size(2) > layers::Depthwise::kMostTaps) return {};
  return DepthwiseStep::apply(x, lengths, weight, bias, is_causal);
}

at::Tensor RelativeAttention(const at::Tensor& projected, const at::Tensor& distances,
                             const at::Tensor& content_bias, const at::Tensor& position_bias,
                             const at::Tensor& lengths, double dropout,
                             ops::AttentionWindow window) {
  if (!SuitsKernels(projected, content_bias.size(2)) ||
      projected.size(0) / lengths.size(0) > layers::Attention::kMostFrames) {
    return {};
  }
  return AttentionStep::apply(projected, distances, content_bias, position_bias, lengths, dropout,
                              window);
}

}  // namespace cairn::train::gpu

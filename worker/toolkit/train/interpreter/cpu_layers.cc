#include "worker/toolkit/train/interpreter/cpu_layers.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/kernels/cpu/matrix.h"
#include "ops/kernels/parallel.h"
#include "ops/layers/depthwise.h"
#include "ops/layers/dropout.h"
#include "ops/layers/halving.h"

namespace cairn::train::cpu {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::Function;
using torch::autograd::variable_list;

float* Data(const at::Tensor& dense) { return dense.data_ptr<float>(); }

// All axes but the last are rows.
ops::Matrix Rows(const at::Tensor& dense) {
  return {Data(dense), dense.numel() / dense.size(-1), dense.size(-1)};
}

struct LinearPasses : Function<LinearPasses> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
    context->save_for_backward({x, weight});
    context->saved_data["has_bias"] = bias.has_value();
    std::vector<int64_t> shape = x.sizes().vec();
    shape.back() = weight.size(0);
    at::Tensor result = at::empty(shape);
    const ops::Matrix rows = Rows(result);
    ops::Multiply(Rows(x), ops::PackedMatrix(Rows(weight).Transposed()), rows,
                  {bias ? Data(*bias) : nullptr, rows.rows, rows.columns, /*row_stride=*/0});
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor given = gradients[0].contiguous();
    variable_list results(3);
    if (context->needs_input_grad(0)) {
      results[0] = at::empty(saved[0].sizes());
      ops::Multiply(Rows(given), ops::PackedMatrix(Rows(saved[1])), Rows(results[0]));
    }
    if (context->needs_input_grad(1)) {
      results[1] = at::empty(saved[1].sizes());
      ops::Multiply(Rows(given).Transposed(), Rows(saved[0]), Rows(results[1]), false);
    }
    if (context->saved_data["has_bias"].toBool() && context->needs_input_grad(2))
      results[2] = given.view({-1, given.size(-1)}).sum(0);
    return results;
  }
};

struct DropoutPasses : Function<DropoutPasses> {
  static ops::DropoutProblem ProblemOf(AutogradContext* context, const at::Tensor& x) {
    auto& data = context->saved_data;
    return {x.numel(),
            Data(x),
            data["applies_silu"].toBool(),
            data["rate"].toDouble(),
            static_cast<uint64_t>(data["seed"].toInt()),
            static_cast<float>(data["scale"].toDouble())};
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const std::optional<at::Tensor>& residual, DropoutOptions options) {
    context->saved_data = {
        {"applies_silu", options.applies_silu},
        {"rate", options.rate},
        {"scale", options.scale},
        {"has_residual", residual.has_value()},
        {"seed", options.rate > 0 ? at::empty({}, at::kLong).random_().item<int64_t>() : 0}};
    if (options.applies_silu) context->save_for_backward({x});
    at::Tensor result = at::empty(x.sizes());
    ops::DropoutForward(ProblemOf(context, x), residual ? Data(*residual) : nullptr, Data(result));
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor given = gradients[0].contiguous(), result = at::empty(given.sizes());
    ops::DropoutBackward(ProblemOf(context, saved.empty() ? given : saved[0]), Data(given),
                         Data(result));
    return {result, context->saved_data["has_residual"].toBool() ? given : at::Tensor(), {}};
  }
};

// Its weights are [taps, channels].
struct DepthwisePasses : Function<DepthwisePasses> {
  static ops::DepthwiseProblem ProblemOf(AutogradContext* context, const variable_list& it) {
    const at::Tensor &x = it[0], &lengths = it[1], &weights = it[2];
    return {lengths.size(0), x.size(0) / lengths.size(0),
            weights.size(1), weights.size(0),
            Data(x),         lengths.const_data_ptr<int64_t>(),
            Data(weights),   context->saved_data["is_causal"].toBool()};
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& lengths, const at::Tensor& weights,
                            const at::Tensor& bias, bool is_causal) {
    context->save_for_backward({x, lengths, weights});
    context->saved_data["is_causal"] = is_causal;
    at::Tensor result = at::empty({x.size(0), weights.size(1)});
    ops::DepthwiseForward(ProblemOf(context, {x, lengths, weights}), Data(bias), Data(result));
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const ops::DepthwiseProblem problem = ProblemOf(context, saved);
    const at::Tensor grad_x = at::empty(saved[0].sizes());
    const at::Tensor by_sequence = at::empty({problem.batch, problem.taps + 1, problem.channels});
    ops::DepthwiseBackward(problem, Data(gradients[0].contiguous()), Data(grad_x),
                           Data(by_sequence));
    const at::Tensor sums = by_sequence.sum(0);
    return {grad_x, {}, sums.narrow(0, 0, problem.taps), sums[problem.taps], {}};
  }
};

// Its images are [batch, time, width, channels], and its weights [3, 3, channels, outputs].
struct HalvingPasses : Function<HalvingPasses> {
  static ops::HalvingProblem ProblemOf(const variable_list& it) {
    const at::Tensor &x = it[0], &lengths = it[1];
    return {x.size(0),  x.size(1), x.size(2), x.size(3), Data(x), lengths.const_data_ptr<int64_t>(),
            Rows(it[2])};
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& lengths, const at::Tensor& weights,
                            const at::Tensor& bias) {
    at::Tensor result =
        at::empty({x.size(0), ops::Halved(x.size(1)), ops::Halved(x.size(2)), bias.size(0)});
    ops::HalvingForward(ProblemOf({x, lengths, weights}), Data(bias), Data(result));
    context->save_for_backward({x, lengths, weights, result});
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const ops::HalvingProblem problem = ProblemOf(saved);
    const int64_t groups = std::min<int64_t>(problem.batch, ops::AvailableThreads());
    const int64_t depth = problem.weights.rows;
    const at::Tensor by_group = at::empty({groups, depth + 1, problem.weights.columns});
    const at::Tensor grad_x =
        context->needs_input_grad(0) ? at::empty(saved[0].sizes()) : at::Tensor();
    ops::HalvingBackward(problem, Data(saved[3]), Data(gradients[0].contiguous()),
                         grad_x.defined() ? Data(grad_x) : nullptr, groups, Data(by_group));
    const at::Tensor sums = by_group.sum(0);
    return {grad_x, {}, sums.narrow(0, 0, depth).view_as(saved[2]), sums[depth]};
  }
};

struct AttentionPasses : Function<AttentionPasses> {
  static ops::AttentionProblem ProblemOf(const variable_list& it) {
    const at::Tensor &distances = it[1], &lengths = it[4];
    return {lengths.size(0),   distances.size(0) / 2, it[2].size(0),
            distances.size(1), Data(it[0]),           lengths.const_data_ptr<int64_t>(),
            Data(distances),   Data(it[2]),           Data(it[3])};
  }

  static at::Tensor forward(AutogradContext* context, at::TensorList inputs,
                            ops::AttentionWindow window, bool backward_follows) {
    variable_list saved = inputs.vec();
    ops::AttentionProblem p = ProblemOf(saved);
    p.window = window;
    at::Tensor result = at::empty({p.batch * p.frames, p.dim});
    if (backward_follows) saved.push_back(at::empty({p.batch, p.heads, p.frames, p.frames}));
    ops::AttentionForward(p, Data(result), backward_follows ? Data(saved.back()) : nullptr);
    context->save_for_backward(saved);
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const ops::AttentionProblem p = ProblemOf(saved);
    const at::Tensor grad_projected = at::empty(saved[0].sizes());
    const at::Tensor by_sequence = at::empty({p.batch, 2 * p.frames + 2, p.dim});
    ops::AttentionBackward(p, Data(saved.back()), Data(gradients[0].contiguous()),
                           Data(grad_projected), Data(by_sequence));
    const at::Tensor sums = by_sequence.sum(0);
    return {grad_projected,
            sums.narrow(0, 0, 2 * p.frames),
            sums[-2].view_as(saved[2]),
            sums[-1].view_as(saved[3]),
            {},
            {},
            {}};
  }
};

std::optional<at::Tensor> Contiguous(const std::optional<at::Tensor>& tensor) {
  return tensor ? std::optional(tensor->contiguous()) : std::nullopt;
}

}  // namespace

at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias) {
  return LinearPasses::apply(x.contiguous(), weight.contiguous(), Contiguous(bias));
}

at::Tensor Dropout(const at::Tensor& x, const DropoutOptions& options,
                   const std::optional<at::Tensor>& residual) {
  return DropoutPasses::apply(x.contiguous(), Contiguous(residual), options);
}

at::Tensor GatedDepthwise(const at::Tensor& x, const at::Tensor& lengths, const at::Tensor& weight,
                          const at::Tensor& bias, bool is_causal) {
  return DepthwisePasses::apply(x.contiguous(), lengths.contiguous(),
                                weight.squeeze(1).t().contiguous(), bias, is_causal);
}

at::Tensor HalvingConvolution(const at::Tensor& image, const at::Tensor& lengths,
                              const at::Tensor& weight, const at::Tensor& bias) {
  return HalvingPasses::apply(image.permute({0, 2, 3, 1}).contiguous(), lengths.contiguous(),
                              weight.permute({2, 3, 1, 0}).contiguous(), bias)
      .permute({0, 3, 1, 2});
}

at::Tensor RelativeAttention(const at::Tensor& projected, const at::Tensor& distances,
                             const at::Tensor& content_bias, const at::Tensor& position_bias,
                             const at::Tensor& lengths, ops::AttentionWindow window) {
  const variable_list inputs = {projected.contiguous(), distances.contiguous(), content_bias,
                                position_bias, lengths.contiguous()};
  return AttentionPasses::apply(at::TensorList(inputs), window, at::GradMode::is_enabled());
}

}  // namespace cairn::train::cpu

// Adam, AdamW, RAdam and SGD, as torch.optim has them.
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/scalar_tensor.h>

#include <cmath>

#include "worker/toolkit/train/optimizers/update_rule.h"

namespace cairn::train {
namespace {

using formats::PyValue;

class Adam : public UpdateRule {
 public:
  template <typename Options>
  Adam(const Options& options, bool decoupled)
      : beta1_(options.beta1),
        beta2_(options.beta2),
        epsilon_(options.epsilon),
        weight_decay_(options.weight_decay),
        decoupled_(decoupled) {}

  std::vector<std::string> MomentNames() const override { return {"exp_avg", "exp_avg_sq"}; }
  std::string ClassName() const override { return decoupled_ ? "AdamW" : "Adam"; }

  PyValue GroupOptions(const WeightSettings& settings) const override {
    return PyValue::Dict(
        {{"betas", PyValue::Tuple({PyValue::Float(beta1_), PyValue::Float(beta2_)})},
         {"eps", PyValue::Float(epsilon_)},
         {"weight_decay", PyValue::Float(settings.weight_decay.value_or(weight_decay_))},
         {"decoupled_weight_decay", PyValue::Bool(decoupled_)}});
  }

  void Apply(std::span<const Cohort> cohorts, const RuleInputs& inputs) override {
    for (const Cohort& it : cohorts) {
      const std::vector counts(
          it.weights.size(), at::scalar_tensor(inputs.step - it.missed, it.gradients[0].options()));
      const double rate = inputs.learning_rate * it.settings.learning_rate_factor;
      const double decay = it.settings.weight_decay.value_or(weight_decay_);
      if (decoupled_) {
        at::_fused_adamw_(it.weights, it.gradients, it.moments[0], it.moments[1], {}, counts, rate,
                          beta1_, beta2_, decay, epsilon_, /*amsgrad=*/false, /*maximize=*/false,
                          inputs.divisor, inputs.skip);
      } else {
        at::_fused_adam_(it.weights, it.gradients, it.moments[0], it.moments[1], {}, counts, rate,
                         beta1_, beta2_, decay, epsilon_, /*amsgrad=*/false, /*maximize=*/false,
                         inputs.divisor, inputs.skip);
      }
    }
  }

 protected:
  const double beta1_;
  const double beta2_;
  const double epsilon_;
  const double weight_decay_;
  const bool decoupled_;
};

// Liu et al. (2020). PyTorch has no fused kernel for it.
class RectifiedAdam : public Adam {
 public:
  using Adam::Adam;

  std::string ClassName() const override { return "RAdam"; }

  void Apply(std::span<const Cohort> cohorts, const RuleInputs& inputs) override {
    const at::Tensor is_skipped = inputs.skip.ne(0), share = inputs.skip.neg().add(1);
    for (const Cohort& it : cohorts) {
      const auto step = static_cast<double>(inputs.step - it.missed);
      const double rate = inputs.learning_rate * it.settings.learning_rate_factor;
      const double decay = it.settings.weight_decay.value_or(weight_decay_);
      const double mean_bias = 1 - std::pow(beta1_, step), square_bias = 1 - std::pow(beta2_, step);
      const double factor = Rectification(step) * std::sqrt(square_bias);
      for (size_t i = 0; i < it.weights.size(); ++i) {
        const at::Tensor &weight = it.weights[i], &mean = it.moments[0][i];
        const at::Tensor& square = it.moments[1][i];
        const at::Tensor gradient =
            it.gradients[i].div_(inputs.divisor).masked_fill_(is_skipped, 0);
        if (decay != 0 && decoupled_) weight.mul_(share.mul(-rate * decay).add(1));
        if (decay != 0 && !decoupled_) gradient.add_(weight, decay);
        mean.lerp_(gradient, share.mul(1 - beta1_));
        square.lerp_(gradient.square_(), share.mul(1 - beta2_));
        const at::Tensor direction = factor > 0 ? mean.div(square.sqrt().add_(epsilon_)) : mean;
        weight.addcmul_(direction, share, -rate / mean_bias * (factor > 0 ? factor : 1));
      }
    }
  }

 private:
  // 0 in the first steps, in which too little is known of the variance.
  double Rectification(double step) const {
    const double longest = 2 / (1 - beta2_) - 1, power = std::pow(beta2_, step);
    const double length = longest - 2 * step * power / (1 - power);
    if (length <= 5) return 0;
    return std::sqrt((length - 4) * (length - 2) * longest /
                     ((longest - 4) * (longest - 2) * length));
  }
};

class Sgd : public UpdateRule {
 public:
  explicit Sgd(params::SgdOptimizer options) : options_(std::move(options)) {}

  std::vector<std::string> MomentNames() const override {
    if (options_.momentum == 0) return {};
    return {"momentum_buffer"};
  }
  std::string ClassName() const override { return "SGD"; }

  PyValue GroupOptions(const WeightSettings& settings) const override {
    return PyValue::Dict(
        {{"momentum", PyValue::Float(options_.momentum)},
         {"dampening", PyValue::Float(options_.dampening)},
         {"weight_decay", PyValue::Float(settings.weight_decay.value_or(options_.weight_decay))},
         {"nesterov", PyValue::Bool(options_.nesterov)}});
  }

  void Apply(std::span<const Cohort> cohorts, const RuleInputs& inputs) override {
    for (const Cohort& it : cohorts) {
      at::_fused_sgd_(it.weights, it.gradients,
                      it.moments.empty() ? std::vector<at::Tensor>() : it.moments[0],
                      it.settings.weight_decay.value_or(options_.weight_decay), options_.momentum,
                      inputs.learning_rate * it.settings.learning_rate_factor, options_.dampening,
                      options_.nesterov, /*maximize=*/false,
                      /*is_first_step=*/inputs.step - it.missed == 1 && !it.moments.empty(),
                      inputs.divisor, inputs.skip);
    }
  }

 private:
  const params::SgdOptimizer options_;
};

}  // namespace

std::unique_ptr<UpdateRule> MakeRule(const params::AdamOptimizer& options, const RuleContext&) {
  return std::make_unique<Adam>(options, /*decoupled=*/false);
}

std::unique_ptr<UpdateRule> MakeRule(const params::AdamwOptimizer& options, const RuleContext&) {
  return std::make_unique<Adam>(options, /*decoupled=*/true);
}

std::unique_ptr<UpdateRule> MakeRule(const params::RadamOptimizer& options, const RuleContext&) {
  return std::make_unique<RectifiedAdam>(options, options.decoupled_weight_decay);
}

std::unique_ptr<UpdateRule> MakeRule(const params::SgdOptimizer& options, const RuleContext&) {
  return std::make_unique<Sgd>(options);
}

}  // namespace cairn::train

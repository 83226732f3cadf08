#include "worker/train/optimizer.h"

#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>

#include <array>

#include "base/status.h"

namespace cairn::train {
namespace {

using formats::PyValue;

constexpr std::array kMomentNames = {"exp_avg", "exp_avg_sq"};

}  // namespace

Optimizer::Optimizer(const Model& model, const Json& options)
    : model_(model),
      decoupled_(options.at("type") == "adamw"),
      beta1_(options.at("beta1")),
      beta2_(options.at("beta2")),
      epsilon_(options.at("epsilon")),
      weight_decay_(options.at("weight_decay")),
      gradients_(at::zeros({model.parameters().numel()}, model.parameters().options())),
      moments_(at::zeros({2, model.parameters().numel()}, model.parameters().options())) {}

void Optimizer::Update(int64_t step, double learning_rate, const at::Tensor& divisor,
                       const at::Tensor& skip) {
  const at::Tensor count = at::scalar_tensor(step, gradients_.options());
  if (decoupled_) {
    at::_fused_adamw_(model_.parameters(), gradients_, moments_[0], moments_[1], {}, count,
                      learning_rate, beta1_, beta2_, weight_decay_, epsilon_, /*amsgrad=*/false,
                      /*maximize=*/false, divisor, skip);
  } else {
    at::_fused_adam_(model_.parameters(), gradients_, moments_[0], moments_[1], {}, count,
                     learning_rate, beta1_, beta2_, weight_decay_, epsilon_, /*amsgrad=*/false,
                     /*maximize=*/false, divisor, skip);
  }
}

PyValue Optimizer::State(int64_t step, double learning_rate, TensorTable& table) const {
  PyValue state = PyValue::Dict(), indices = PyValue::List(), names = PyValue::List();
  for (const Model::Parameter& parameter : model_.trainable()) {
    const PyValue index = PyValue::Int(std::ssize(indices.items));
    state.Add(index, PyValue::Dict({{"step", table.Add(at::scalar_tensor(step, at::kFloat))},
                                    {kMomentNames[0], table.Add(parameter.In(moments_[0]))},
                                    {kMomentNames[1], table.Add(parameter.In(moments_[1]))}}));
    indices.items.push_back(index);
    names.items.push_back(PyValue::String(parameter.name));
  }
  const PyValue betas = PyValue::Tuple({PyValue::Float(beta1_), PyValue::Float(beta2_)});
  const PyValue group = PyValue::Dict({{"lr", PyValue::Float(learning_rate)},
                                       {"betas", betas},
                                       {"eps", PyValue::Float(epsilon_)},
                                       {"weight_decay", PyValue::Float(weight_decay_)},
                                       {"decoupled_weight_decay", PyValue::Bool(decoupled_)},
                                       {"params", indices}});
  return PyValue::Dict({
      {"optimizer", PyValue::Dict({{"state", state}, {"param_groups", PyValue::List({group})}})},
      {"optimizer_class_name", PyValue::String(decoupled_ ? "AdamW" : "Adam")},
      {"optimizer_opts", PyValue::Dict({{"class", PyValue::String(decoupled_ ? "adamw" : "adam")},
                                        {"betas", betas},
                                        {"epsilon", PyValue::Float(epsilon_)},
                                        {"weight_decay", PyValue::Float(weight_decay_)}})},
      {"param_names", names},
  });
}

absl::Status Optimizer::LoadState(const formats::TorchCheckpoint& file) {
  const PyValue* optimizer = file.root().Find("optimizer");
  const PyValue* state = optimizer ? optimizer->Find("state", PyValue::Kind::kDict) : nullptr;
  if (state == nullptr || state->items.size() != 2 * model_.trainable().size()) {
    return Invalid("it does not hold Adam's state for this model");
  }
  for (size_t i = 0; i < model_.trainable().size(); ++i) {
    const Model::Parameter& parameter = model_.trainable()[i];
    for (int64_t moment = 0; moment < 2; ++moment) {
      const PyValue* stored =
          state->items[2 * i + 1].Find(kMomentNames[moment], PyValue::Kind::kTensor);
      if (stored == nullptr)
        return Invalid("it has no ", kMomentNames[moment], " for ", parameter.name);
      CAIRN_RETURN_IF_ERROR(
          LoadTensor(file, stored->integer, parameter.name, parameter.In(moments_[moment])));
    }
  }
  return absl::OkStatus();
}

}  // namespace cairn::train

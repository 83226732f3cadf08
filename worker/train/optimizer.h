// Adam and AdamW on a model's flat parameters.
#pragma once

#include "worker/train/model.h"

namespace cairn::train {

class Optimizer {
 public:
  // `options` is the `train` kind's optimizer.
  Optimizer(const Model& model, const Json& options);

  const at::Tensor& gradients() const { return gradients_; }
  const at::Tensor& moments() const { return moments_; }  // [2, parameters]

  // Applies gradients() / divisor as update number `step`, which counts from 1, unless `skip` is 1.
  // Those two are float32 numbers on the device, so that nothing is waited for.
  void Update(int64_t step, double learning_rate, const at::Tensor& divisor,
              const at::Tensor& skip);

  // What RETURNN's epoch.NNN.opt.pt says of the optimiser; torch.optim loads its "optimizer".
  formats::PyValue State(int64_t step, double learning_rate, TensorTable& table) const;
  absl::Status LoadState(const formats::TorchCheckpoint& file);

 private:
  const Model& model_;
  const bool decoupled_;
  const double beta1_;
  const double beta2_;
  const double epsilon_;
  const double weight_decay_;
  at::Tensor gradients_;
  at::Tensor moments_;
};

}  // namespace cairn::train

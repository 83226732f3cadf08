// Updates a model's flat parameters: which weights take part, and all that is kept between updates.
#pragma once

#include "proto/params/train/train.h"
#include "worker/toolkit/train/device/gang.h"
#include "worker/toolkit/train/optimizers/update_rule.h"

namespace cairn::train {

class Optimizer {
 public:
  // The model must outlive it. Throws if the parameters do not suit the model.
  Optimizer(const Model& model, const params::Train& params);

  const at::Tensor& gradients() const { return gradients_; }
  // [rows, parameters]: the rule's moments, and then the moving average if there is one.
  const at::Tensor& moments() const { return moments_; }
  // For each trainable weight, the updates that have left it out.
  std::vector<int64_t>& missed() { return missed_; }

  // Call it before update number `step`. It turns gradients off for the weights that are frozen
  // then, and on for those that have thawed. Gives whether it has changed any.
  bool Freeze(int64_t step);
  // As in torch.optim, a weight that has got no gradient stays as it is, and so does its state.
  void Update(const RuleInputs& inputs, const std::vector<bool>& has_gradient);

  // Runs `work` while the model has the moving average of its weights, if there is one.
  void WithAveragedWeights(const std::function<void()>& work) const;

  // What RETURNN's epoch.NNN.opt.pt says of the optimiser; torch.optim loads its "optimizer".
  formats::PyValue State(int64_t step, double learning_rate, TensorTable& table) const;
  // After the model has loaded the weights that were saved with it.
  absl::Status LoadState(const formats::TorchCheckpoint& file);
  void FollowLeader(Gang& gang);

 private:
  void FormCohorts();
  absl::Status LoadMoments(const formats::TorchCheckpoint& file);

  const Model& model_;
  const std::vector<WeightSettings> settings_;
  const std::optional<params::MovingAverage> averaging_;
  const at::Tensor gradients_;
  const std::unique_ptr<UpdateRule> rule_;
  const at::Tensor moments_;
  std::vector<int64_t> missed_;
  bool has_frozen_ = false;
  std::vector<Cohort> cohorts_;
  // What missed_ was when the cohorts were formed, with -1 for a weight that is in none.
  std::vector<int64_t> cohorts_missed_;
};

}  // namespace cairn::train

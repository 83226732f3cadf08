// One update of the weights, and one batch of evaluation, in step with the other ranks.
#pragma once

#include <array>
#include <set>

#include "worker/train/criterion.h"
#include "worker/train/gang.h"
#include "worker/train/optimizer.h"

namespace cairn::train {

// Sums over batches and over all ranks.
struct Totals {
  double loss = 0;
  double units = 0;
  double errors = 0;
  double too_short = 0;  // Sequences with fewer frames than their labels need.
  double skipped = 0;    // Updates, or dev sequences, whose loss or gradient was not finite.
  double stopping = 0;   // Ranks that were asked to stop.

  Totals& operator+=(const Totals& other);
};

// Makes SIGTERM a request to stop, which the ranks then agree on through Totals::stopping.
void CatchTermination();

class Learner {
 public:
  // `params` are the `train` kind's. The model and the gang must outlive it.
  Learner(const Json& params, const Model& model, Gang& gang);

  const Criterion& criterion() const { return *criterion_; }
  Optimizer& optimizer() { return optimizer_; }

  // Takes `batches` batches from `loader`. Steps count from 1 over the whole training. With
  // `exchange` false the update and the totals are this rank's alone; see Reconcile.
  absl::StatusOr<Totals> Update(data::Loader& loader, int64_t batches, int64_t step,
                                double learning_rate, bool exchange);
  // After updates without exchange: averages the ranks' weights and moments, and sums `own`.
  Totals Reconcile(const Totals& own);
  // Between two of those the ranks' weights differ, so a stop goes back to what was remembered.
  void Remember();
  void Recall();
  bool AnyRankStops();

  absl::StatusOr<Totals> Evaluate(data::Loader& loader);

 private:
  at::Tensor StartSum(Totals own);
  Totals FinishSum(const at::Tensor& sum);
  // Counts the sequences that have no loss in `totals`.
  BatchLoss Measure(const ModelOutput& output, const data::Batch& batch, Totals& totals);
  void WarnOnce(const std::string& subject, std::string_view problem);

  const Model& model_;
  Gang& gang_;
  const std::unique_ptr<Criterion> criterion_;
  Optimizer optimizer_;
  std::optional<GradientBuckets> buckets_;
  const int64_t seed_;
  const bool bfloat16_;
  const bool skip_non_finite_;
  const std::optional<double> max_gradient_norm_;
  std::set<std::string> warned_;
  std::array<at::Tensor, 3> remembered_;
  at::Tensor stop_vote_;
};

}  // namespace cairn::train

#include "worker/toolkit/train/learning/evaluator.h"

#include "base/status.h"
#include "storage/formats/epochs/learning_rates.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/learning/word_error_rate.h"

namespace cairn::train {

// A Python step need not give each loss in each epoch. The first loss always gets a score all the
// same, since schedules watch it.
void AddLosses(const Objective& objective, const std::string& prefix, const Totals& totals,
               Scores& scores) {
  Scores means;
  for (const auto& [name, sum] : totals.losses) {
    if (sum.count > 0 || name == objective.LossNames()[0])
      scores[prefix + "loss_" + name] = means[name] = sum.total / sum.count;
  }
  for (const auto& [name, score] : objective.DerivedScores(means)) scores[prefix + name] = score;
}

absl::Status Evaluator::Prepare() {
  if (!params_.dev_wer) return absl::OkStatus();
  for (const DataSplit& set : data_.dev_sets) {
    absl::StatusOr<scoring::Transcripts> references =
        ReadReferences(*set.dataset, "leave out `dev_wer`");
    CAIRN_RETURN_IF_ERROR(WithContext(references.status(), set.name));
    references_.push_back(*std::move(references));
  }
  return absl::OkStatus();
}

std::vector<std::string> Evaluator::Keys() const {
  const Objective& objective = learner_.objective();
  std::vector<std::string> keys;
  const auto add_losses = [&](const std::string& prefix) {
    Scores means;
    for (const std::string& name : objective.LossNames()) {
      keys.push_back(prefix + "loss_" + name);
      means[name] = 0;
    }
    for (const auto& [name, score] : objective.DerivedScores(means)) keys.push_back(prefix + name);
  };
  for (const DataSplit& set : data_.dev_sets) {
    add_losses(set.prefix);
    if (!objective.ErrorName().empty())
      keys.push_back(set.prefix + "error_" + objective.ErrorName());
    if (params_.dev_wer) keys.push_back(set.prefix + "wer");
  }
  add_losses("train_");
  return keys;
}

absl::StatusOr<bool> Evaluator::Evaluate(int64_t step, int64_t epoch, Scores& scores) {
  for (size_t index = 0; index < data_.dev_sets.size(); ++index) {
    learner_.StartEvaluation(step, epoch);
    const absl::StatusOr<bool> is_complete = EvaluateSet(index, scores);
    CAIRN_RETURN_IF_ERROR(WithContext(
        is_complete.status(), absl::StrCat("epoch ", epoch, ", ", data_.dev_sets[index].name)));
    if (!*is_complete) return false;
  }
  return true;
}

absl::StatusOr<Totals> Evaluator::SumBatches(const DataSplit& set) {
  data::BatchPlan share = data::PlanByLength(set.pieces, data_.batching);
  for (std::vector<data::Piece>& batch : share)
    batch = data::ShareOf(batch, gang_.rank(), gang_.size());
  const auto feeder = learner_.Feed({set.dataset.get(), &*set.targets}, share, /*training=*/false);
  Totals totals;
  const int64_t subsampling = std::max<int64_t>(data_.network.subsampling, 1);
  for (const data::Piece& piece : set.unaligned) {
    const int64_t outputs = (piece.frames + subsampling - 1) / subsampling;
    totals.errors = totals.error_units += static_cast<double>(outputs);
  }
  while (!feeder->done() && totals.stopping == 0) {
    CAIRN_ASSIGN_OR_RETURN(const Totals batch, learner_.Evaluate(*feeder));
    totals += batch;
    CAIRN_RETURN_IF_ERROR(after_batch_());
  }
  return totals;
}

absl::StatusOr<bool> Evaluator::EvaluateSet(size_t index, Scores& scores) {
  const DataSplit& set = data_.dev_sets[index];
  const Objective& objective = learner_.objective();
  CAIRN_ASSIGN_OR_RETURN(const Totals totals, SumBatches(set));
  if (totals.stopping > 0) return false;
  if (totals.minimised.count == 0 && totals.skipped == 0 && objective.has_one_count())
    return Invalid("every sequence is too short for its labels; subsample less");
  AddLosses(objective, set.prefix, totals, scores);
  if (const std::string name = objective.ErrorName(); !name.empty())
    scores[set.prefix + "error_" + name] = totals.errors / totals.error_units;
  scores[set.prefix + formats::kLeftOut] =
      totals.too_short + totals.skipped + static_cast<double>(set.unaligned.size());
  if (!params_.dev_wer) return true;

  // `recognize` computes in float32, whatever the training's precision.
  const bool has_tf32 =
      !model_.device().is_cpu() && params_.precision == params::Train::Precision::kBfloat16;
  if (has_tf32) AllowTf32(false);
  const auto rate =
      MeasureWordErrorRate(model_, *set.dataset, references_[index], gang_, after_batch_);
  if (has_tf32) AllowTf32(true);
  CAIRN_RETURN_IF_ERROR(rate.status());
  if (*rate) scores[set.prefix + "wer"] = **rate;
  return rate->has_value();
}

}  // namespace cairn::train

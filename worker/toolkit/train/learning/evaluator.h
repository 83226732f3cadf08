// An epoch's scores on the dev sets.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "worker/toolkit/scoring/transcripts.h"
#include "worker/toolkit/train/learning/learner.h"
#include "worker/toolkit/train/learning/train_data.h"

namespace cairn::train {

using Scores = std::map<std::string, double>;

// Adds the mean losses and what follows from them, each with `prefix` ahead of its name.
void AddLosses(const Objective& objective, const std::string& prefix, const Totals& totals,
               Scores& scores);

// All ranks must call Evaluate together, and they get the same scores.
class Evaluator {
 public:
  // The arguments must outlive it. It calls `after_batch` as it goes, since it may take long.
  Evaluator(const TrainData& data, const Model& model, Learner& learner, Gang& gang,
            const params::Train& params, std::function<absl::Status()> after_batch)
      : data_(data),
        model_(model),
        learner_(learner),
        gang_(gang),
        params_(params),
        after_batch_(std::move(after_batch)) {}

  // Finds what would otherwise fail only after an epoch.
  absl::Status Prepare();
  // The scores that every epoch has, but for the counts of what is left out. The first is the one
  // that is watched by default.
  std::vector<std::string> Keys() const;
  // Gives false if the ranks have agreed to stop before all scores were there.
  absl::StatusOr<bool> Evaluate(int64_t step, int64_t epoch, Scores& scores);

 private:
  absl::StatusOr<Totals> SumBatches(const DataSplit& set);
  absl::StatusOr<bool> EvaluateSet(size_t index, Scores& scores);

  const TrainData& data_;
  const Model& model_;
  Learner& learner_;
  Gang& gang_;
  const params::Train& params_;
  const std::function<absl::Status()> after_batch_;
  std::vector<scoring::Transcripts> references_;  // By dev set, with `dev_wer`.
};

}  // namespace cairn::train

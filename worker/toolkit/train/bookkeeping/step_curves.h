// The curves within an epoch, whose points count updates.
#pragma once

#include "worker/toolkit/job/job.h"
#include "worker/toolkit/train/bookkeeping/totals.h"

namespace cairn::train {

struct FinishedUpdate {
  int64_t step = 0;
  double learning_rate = 0;
  double gradient_norm = 0;  // Before it was clipped.
  Totals totals;             // Without losses if the update was skipped.
};

// Each point is the mean over the updates since the one before.
class StepCurves {
 public:
  explicit StepCurves(job::Job& job) : job_(job) {}

  // A short epoch gets about ten points, and a long one a point for every hundred updates.
  void StartEpoch(int64_t steps);
  absl::Status Add(const FinishedUpdate& update);

 private:
  job::Job& job_;
  int64_t interval_ = 1;
  Totals totals_;
  LossSum norms_;
};

}  // namespace cairn::train

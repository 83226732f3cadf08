#include "worker/toolkit/train/bookkeeping/step_curves.h"

#include <algorithm>
#include <cmath>

namespace cairn::train {

void StepCurves::StartEpoch(int64_t steps) { interval_ = std::clamp<int64_t>(steps / 10, 1, 100); }

absl::Status StepCurves::Add(const FinishedUpdate& update) {
  totals_ += update.totals;
  if (std::isfinite(update.gradient_norm))
    norms_ = {norms_.total + update.gradient_norm, norms_.count + 1};
  if (update.step % interval_ != 0) return absl::OkStatus();
  std::map<std::string, double> values = {{"learning_rate", update.learning_rate}};
  if (norms_.count > 0) values["gradient_norm"] = norms_.total / norms_.count;
  for (const auto& [name, sum] : totals_.losses) {
    if (sum.count > 0) values["loss_" + name] = sum.total / sum.count;
  }
  totals_ = {};
  norms_ = {};
  return job_.ReportUpdateMetrics(update.step, values);
}

}  // namespace cairn::train

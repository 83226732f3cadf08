// The gradient of losses that each have a count of their own. An update minimises the sum of
// scale * total / count, where totals and counts are summed over its batches and ranks.
#pragma once

#include <map>

#include "worker/toolkit/train/gradients.h"
#include "worker/toolkit/train/objective.h"
#include "worker/toolkit/train/totals.h"

namespace cairn::train {

// The counts are known only after the update's last forward pass. So each earlier batch takes one
// backward pass for each loss, into a sum for that loss; the last batch takes one for all.
class Weighing {
 public:
  // Both must outlive it.
  Weighing(Gradients& gradients, Gang& gang) : gradients_(gradients), gang_(gang) {}

  void Add(const std::vector<NamedLoss>& losses);
  // For the last batch, whose `losses` are empty if this rank has no share of it. Afterwards the
  // gradient needs no further divisor. Gives this rank's totals; they name every rank's losses.
  absl::StatusOr<Totals> Finish(const std::vector<NamedLoss>& losses, bool across_ranks);

  // For a batch of dev data: this rank's totals, likewise.
  absl::StatusOr<Totals> Measure(const std::vector<NamedLoss>& losses);

 private:
  struct Sums {
    LossSum loss;
    double scaled_total = 0;
  };

  void Count(const std::vector<NamedLoss>& losses);
  absl::StatusOr<std::map<std::string, LossSum>> SumOverRanks();

  Gradients& gradients_;
  Gang& gang_;
  std::map<std::string, Sums> own_;               // Of this update so far.
  std::map<std::string, at::Tensor> of_earlier_;  // The gradients of scale * total.
};

}  // namespace cairn::train

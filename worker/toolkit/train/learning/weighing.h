// The gradient of losses that each have a count of their own. An update minimises the sum of
// scale * total / count, where totals and counts are summed over its batches and ranks.
#pragma once

#include <map>

#include "worker/toolkit/train/bookkeeping/totals.h"
#include "worker/toolkit/train/learning/gradients.h"
#include "worker/toolkit/train/losses/objective.h"

namespace cairn::train {

// The counts are known only after the update's last forward pass. So each earlier batch takes one
// backward pass for each loss, into a sum for that loss; the last batch takes one for all.
class Weighing {
 public:
  // Both must outlive it.
  Weighing(Gradients& gradients, Gang& gang) : gradients_(gradients), gang_(gang) {}

  void Add(const std::vector<NamedLoss>& losses);
  // Takes the place of Add for an update's last batch. `losses` is empty if this rank has no share
  // of that batch. Afterwards the gradient needs no further divisor. Gives this rank's totals,
  // which have an entry for every loss that any rank has had.
  absl::StatusOr<Totals> Finish(const std::vector<NamedLoss>& losses, bool across_ranks);

  // Gives such totals for a batch of dev data, and computes no gradient.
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

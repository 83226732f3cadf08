// CTC losses on the outputs of inner built-in layers, for any objective to add to its own.
#pragma once

#include "proto/params/parts/loss.h"
#include "worker/toolkit/train/losses/sequence_objective.h"

namespace cairn::train {

class IntermediateCtc {
 public:
  IntermediateCtc(const std::vector<params::IntermediateCtc>& options,
                  const Description& description);

  // For LossLayout::taps.
  const std::vector<graph::Tap>& taps() const { return taps_; }

  // These three serve SequenceObjective's LossNames, Losses and Combine. In each list, the
  // intermediate losses come after the objective's own.
  std::vector<std::string> WithNames(std::vector<std::string> own) const;
  std::vector<at::Tensor> WithLosses(std::vector<at::Tensor> own, const LossInputs& inputs) const;
  at::Tensor AddTo(at::Tensor minimised, const std::vector<at::Tensor>& all_losses) const;

 private:
  std::vector<graph::Tap> taps_;
  std::vector<double> scales_;
};

}  // namespace cairn::train

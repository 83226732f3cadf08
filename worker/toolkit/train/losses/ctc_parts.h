// What the losses that use CTC share, whether it is their only part or one of several.
#pragma once

#include "worker/toolkit/train/losses/loss_type.h"
#include "worker/toolkit/train/losses/sequence_objective.h"
#include "worker/toolkit/train/topologies/topology.h"

namespace cairn::train {

Topology CtcTopology(const Description& description);

// Whether CtcLosses sums over all pronunciations of each word, and not only over one.
bool SumsVariants(const Description& description);

// The CTC loss of each row of `logits` [row, time, output], whose lengths are those of
// `inputs.output`.
at::Tensor CtcLosses(const at::Tensor& logits, const LossInputs& inputs);

// The base class of a loss that is CTC, alone or with further terms. It leaves out the sequences
// that have too few frames for their labels, and divides the losses by the number of labels.
class CtcObjective : public SequenceObjective {
 public:
  explicit CtcObjective(const Description& description) : topology_(CtcTopology(description)) {}

  int64_t LeastFrames(std::span<const int32_t> labels) const override {
    return topology_.LeastFrames(labels);
  }

 protected:
  // A sequence without labels has a loss too, so it counts as one label.
  at::Tensor Units(const LossInputs& inputs) const override {
    return inputs.label_counts.clamp_min(1);
  }
  const Topology& topology() const { return topology_; }

 private:
  Topology topology_;
};

// The type of a loss whose model has CTC's outputs, which are the labels and a blank. Such a model
// is searched, aligned and exported as one that was trained with `ctc`.
LossType WithCtcOutputs(std::unique_ptr<Objective> (*objective)(const Model& model));

}  // namespace cairn::train

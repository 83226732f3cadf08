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

// The type of a loss whose model has CTC's outputs, which are the labels and a blank. Such a model
// is searched, aligned and exported as one that was trained with `ctc`.
LossType WithCtcOutputs(std::unique_ptr<Objective> (*objective)(const Model& model));

}  // namespace cairn::train

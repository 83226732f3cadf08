// CTC, also for objectives that have it as one of their losses.
#pragma once

#include "worker/toolkit/train/losses/loss_type.h"
#include "worker/toolkit/train/losses/sequence_objective.h"
#include "worker/toolkit/train/topology.h"

namespace cairn::train {

Topology CtcTopology(const Description& description);

// For each row of `logits` [row, time, output], which have the lengths of the inputs' output.
at::Tensor CtcLosses(const at::Tensor& logits, const LossInputs& inputs);

}  // namespace cairn::train

// What an attention decoder and a language model share: each label is predicted from those before.
#pragma once

#include "worker/toolkit/train/losses/sequence_objective.h"

namespace cairn::train {

// The output that ends a sequence, and the input that starts one, take the place of CTC's blank.
std::vector<std::string> LabelsAndEnd(const Description& description);

// For each row, the cross entropy of its labels and their end. `logits` [row, count, output] give
// the first label at place 0, and have at least a place for each label and the end.
at::Tensor NextLabelLosses(const at::Tensor& logits, const LossInputs& inputs, double smoothing);

}  // namespace cairn::train

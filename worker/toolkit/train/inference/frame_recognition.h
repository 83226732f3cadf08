// Recognition with a model that gives one output for each frame.
#pragma once

#include <ATen/core/Tensor.h>

#include "worker/toolkit/train/inference/search_inputs.h"

namespace cairn::train {

// These take the outputs for the states of an HMM if the loss is `full_sum`, and otherwise for
// CTC's labels and blank.
std::vector<recognition::Heard> SearchFrames(const SearchInputs& inputs);
recognition::SearchAbilities FrameSearchAbilities(const Description& description);

// For the CTC output of a model whose own loss is another.
std::vector<recognition::Heard> SearchCtc(const SearchInputs& inputs, const at::Tensor& scores);

}  // namespace cairn::train

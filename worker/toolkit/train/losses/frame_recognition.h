// Recognition with a model that gives one output for each frame.
#pragma once

#include <ATen/core/Tensor.h>

#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {

std::vector<recognition::Heard> SearchFrames(const SearchInputs& inputs);
recognition::SearchAbilities FrameSearchAbilities(const Description& description);

// For the CTC output of a model whose own loss is another.
std::vector<recognition::Heard> SearchCtc(const SearchInputs& inputs, const at::Tensor& scores);

}  // namespace cairn::train

// Recognition with an attention decoder.
#pragma once

#include "worker/toolkit/train/inference/search_inputs.h"

namespace cairn::train {

std::vector<recognition::Heard> SearchAttention(const SearchInputs& inputs);
recognition::SearchAbilities AttentionSearchAbilities(const Description& description);

}  // namespace cairn::train

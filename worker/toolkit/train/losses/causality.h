// Tries whether a user's module could cheat as a language model.
#pragma once

#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

// Throws if an output depends on a later label, or on where the sentence ends. It works on a copy,
// so the model's weights, buffers and counters stay as they are.
void CheckSeesNoFuture(const Model& model);

}  // namespace cairn::train

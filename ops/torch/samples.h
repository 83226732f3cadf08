// Small ragged cases for the check on a card. They are the same in every run.
#pragma once

#include "ops/torch/tensor_call.h"

namespace cairn::ops {

// On the CPU. An operator with two sets of kernels has a case for each.
std::vector<Arguments> SamplesOf(const Operator& op);

// Between -0.5 and 0.5.
Tensor SampleReals(const Shape& shape, uint32_t seed);

}  // namespace cairn::ops

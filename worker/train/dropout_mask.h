#pragma once

#include <cstdint>
#include <span>

namespace cairn::train {

// Sets a share `rate` of `mask` to 0, and the rest so that the expected mean is 1. LibTorch draws a
// double from a Mersenne Twister for each element, on one thread; this takes 16 bits of a hash.
void FillDropoutMask(std::span<float> mask, double rate, int64_t seed);

}  // namespace cairn::train

#include <hwy/targets.h>

// Lets kernels use vectors of at most 512, 256 or 128 bits.
extern "C" void cairn_limit_vector_width(int bits) {
  const int64_t avx512 = HWY_AVX2 - 1;  // Better targets have lower bits.
  hwy::DisableTargets(bits >= 512 ? 0 : bits == 256 ? avx512 : avx512 | HWY_AVX2);
}

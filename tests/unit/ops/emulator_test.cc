// The emulator is only worth having if it catches the mistakes that a GPU would punish.
#include <gtest/gtest.h>

#include <set>

#include "tests/unit/ops/emulator/cuda_runtime.h"
#include "tests/unit/ops/emulator/settings.h"

namespace cairn::emulator {
namespace {

cudaError_t Launch(int order, const std::function<void()>& thread) {
  CurrentSettings() = {.order = order};
  return EmulatedLaunch(
      {.gridDim = dim3(1), .blockDim = dim3(64), .dynamicSmemBytes = 64 * sizeof(int)}, thread);
}

// What the first thread reads of the last one's shared memory, under each order of threads.
std::set<int> ValuesSeen(void (*synchronize)()) {
  std::set<int> seen;
  for (int order = 0; order < 4; ++order) {
    const cudaError_t error = Launch(order, [&] {
      int* shared = static_cast<int*>(EmulatedSharedMemory());
      shared[threadIdx.x] = threadIdx.x;
      synchronize();
      if (threadIdx.x == 0) seen.insert(shared[63]);
    });
    EXPECT_EQ(error, cudaSuccess);
  }
  return seen;
}

TEST(Emulator, ABarrierGivesOneResultInEveryOrder) {
  EXPECT_EQ(ValuesSeen(__syncthreads), std::set{63});
}

TEST(Emulator, AWarpBarrierInPlaceOfABlockBarrierIsARace) {
  EXPECT_EQ(ValuesSeen(__syncwarp), (std::set{-1, 63}));
}

TEST(Emulator, ReportsAShuffleThatSomeLanesSkip) {
  const auto thread = [] {
    if (threadIdx.x != 5) __shfl_sync(~0U, 1, 0);
  };
  EXPECT_EQ(Launch(0, thread), cudaErrorLaunchFailure);
}

TEST(Emulator, ReportsAWriteBeyondSharedMemory) {
  const auto thread = [] { static_cast<int*>(EmulatedSharedMemory())[threadIdx.x + 1] = 0; };
  EXPECT_EQ(Launch(0, thread), cudaErrorIllegalAddress);
}

}  // namespace
}  // namespace cairn::emulator

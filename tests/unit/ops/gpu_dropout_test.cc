// What a comparison with the CPU cannot show of the GPU's dropout: that its masks are fair.
#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "ops/cuda/layers/kernels.h"

namespace cairn::ops::layers {
namespace {

constexpr int64_t kCount = 1 << 16;
constexpr float kRate = 0.25;

std::vector<float> DroppedOnes(int64_t seed, bool backward) {
  std::vector<float> ones(kCount, 1), result(kCount);
  const std::unique_ptr<Kernels> kernels(NewKernels(nullptr));
  const Dropout problem{kCount, {ones.data()}, false, {kRate, &seed}, /*scale=*/3};
  if (backward) {
    kernels->Backward(problem, {ones.data()}, {result.data()});
  } else {
    kernels->Forward(problem, {}, {result.data()});
  }
  return result;
}

double ShareDroppedInBoth(const std::vector<float>& a, const std::vector<float>& b, int64_t lag) {
  double count = 0;
  for (int64_t i = 0; i < kCount; ++i) count += a[i] == 0 && b[(i + lag) % kCount] == 0;
  return count / kCount;
}

TEST(GpuDropout, KeepsTheMeanAndRepeatsItsMaskGoingBackward) {
  const std::vector<float> values = DroppedOnes(/*seed=*/1, /*backward=*/false);
  for (const float value : values) ASSERT_TRUE(value == 0 || value == 4) << value;
  EXPECT_NEAR(ShareDroppedInBoth(values, values, 0), kRate, 0.007);
  EXPECT_EQ(DroppedOnes(/*seed=*/1, /*backward=*/true), values);
}

TEST(GpuDropout, PlacesAndSeedsAreIndependent) {
  const std::vector<float> first = DroppedOnes(1, false), second = DroppedOnes(2, false);
  for (const int64_t lag : {1, 2, 3, 4, 8, 256})
    EXPECT_NEAR(ShareDroppedInBoth(first, first, lag), kRate * kRate, 0.004) << lag;
  for (const int64_t lag : {0, 1, 4})
    EXPECT_NEAR(ShareDroppedInBoth(first, second, lag), kRate * kRate, 0.004) << lag;
}

}  // namespace
}  // namespace cairn::ops::layers

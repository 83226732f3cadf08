#include "ops/layers/dropout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace cairn::ops {
namespace {

constexpr int64_t kCount = 400'003;

std::vector<float> MaskOf(double rate, uint64_t seed) {
  std::vector<float> ones(kCount, 1), mask(kCount, -1);
  DropoutForward({.count = kCount, .x = ones.data(), .rate = rate, .seed = seed}, nullptr,
                 mask.data());
  return mask;
}

double ShareDroppedByBoth(const std::vector<float>& a, const std::vector<float>& b, int64_t shift) {
  int64_t both = 0;
  for (int64_t i = 0; i + shift < kCount; ++i) both += a[i] == 0 && b[i + shift] == 0;
  return static_cast<double>(both) / (kCount - shift);
}

TEST(Dropout, DropsItsShareAndKeepsTheMean) {
  const std::vector<float> mask = MaskOf(0.75, 1);
  EXPECT_NEAR(std::ranges::count(mask, 0), 300'000, 1200);
  EXPECT_EQ(std::ranges::count(mask, 0) + std::ranges::count(mask, 4), kCount);
  EXPECT_EQ(std::ranges::count(MaskOf(0, 1), 1), kCount);
}

TEST(Dropout, NeighboursAndSeedsAreIndependent) {
  const std::vector<float> mask = MaskOf(0.5, 0x123456789abcdef);
  for (const int64_t shift : {1, 2, 8, 144, 512, 4096, 65536})
    EXPECT_NEAR(ShareDroppedByBoth(mask, mask, shift), 0.25, 0.004) << shift;
  EXPECT_NEAR(ShareDroppedByBoth(mask, MaskOf(0.5, 0x7654321089abcdef), 0), 0.25, 0.004);
}

TEST(Dropout, TheGradientHasTheSameMaskAndTheSlopeOfSilu) {
  std::vector<float> x(kCount), ones(kCount, 1), result(kCount), gradient(kCount);
  for (int64_t i = 0; i < kCount; ++i) x[i] = i % 101 / 10.0F - 5;
  const DropoutProblem problem{kCount, x.data(), /*applies_silu=*/true, 0.25, 7, /*scale=*/0.5};
  DropoutForward(problem, ones.data(), result.data());
  DropoutBackward(problem, ones.data(), gradient.data());
  const std::vector<float> mask = MaskOf(0.25, 7);
  for (int64_t i = 0; i < kCount; ++i) {
    const double gate = 1 / (1 + std::exp(-x[i]));
    ASSERT_NEAR(result[i], 1 + 0.5 * mask[i] * x[i] * gate, 1e-5);
    ASSERT_NEAR(gradient[i], 0.5 * mask[i] * (gate + x[i] * gate * (1 - gate)), 1e-5);
  }
}

}  // namespace
}  // namespace cairn::ops

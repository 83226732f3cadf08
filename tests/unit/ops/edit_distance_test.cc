#include "ops/kernels/edit_distance.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace cairn::ops {
namespace {

using Sequence = std::vector<int32_t>;

Sequence PlainLastRow(const Sequence& a, const Sequence& b) {
  Sequence row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const int32_t symbol : a) {
    Sequence next = {row[0] + 1};
    for (size_t j = 0; j < b.size(); ++j) {
      next.push_back(std::min({row[j + 1] + 1, next[j] + 1, row[j] + (symbol != b[j])}));
    }
    row = next;
  }
  return row;
}

TEST(EditDistance, AgreesWithThePlainTableAroundEveryWordAndStripBoundary) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const size_t alphabet_size : {2, 700}) {
    Sequence alphabet = {0, INT32_MIN};
    while (alphabet.size() < alphabet_size) alphabet.push_back(static_cast<int32_t>(random()));
    const auto draw = [&](size_t length) {
      Sequence sequence(length);
      for (int32_t& symbol : sequence) symbol = alphabet[random() % alphabet.size()];
      return sequence;
    };
    for (const size_t n : {0, 1, 70, 300}) {
      for (const size_t m : {0, 1, 63, 64, 65, 128, 129, 193, 256, 257, 600}) {
        SCOPED_TRACE(testing::Message() << alphabet_size << " symbols, " << n << " by " << m);
        const Sequence a = draw(n);
        const Sequence b = draw(m);
        Sequence row(m + 1);
        EditDistanceRow(a, b, row.data());
        EXPECT_EQ(row, PlainLastRow(a, b));
        EXPECT_EQ(EditDistance(a, b), row.back());
        EXPECT_EQ(CountEdits(a, b).errors(), row.back());
      }
    }
  }
}

TEST(CountEdits, TellsTheKindsOfErrorApart) {
  EXPECT_EQ(CountEdits(Sequence{1, 2, 3}, Sequence{1, 9, 3}), EditCounts{.substitutions = 1});
  EXPECT_EQ(CountEdits(Sequence{1, 2, 3}, Sequence{}), EditCounts{.deletions = 3});
  EXPECT_EQ(CountEdits(Sequence{1}, Sequence{1, 1, 1}), EditCounts{.insertions = 2});
}

TEST(CountEdits, PrefersTheAlignmentWithMoreCorrectSymbols) {
  const EditCounts expected{.insertions = 1, .deletions = 1};
  EXPECT_EQ(CountEdits(Sequence{1, 2}, Sequence{2, 3}), expected);
}

}  // namespace
}  // namespace cairn::ops

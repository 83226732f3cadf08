// Long texts are aligned in a part of the table. These tests fill all of it.
#include "worker/toolkit/scoring/aligner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace cairn::scoring {
namespace {

using Text = std::vector<int32_t>;
using Steps = std::vector<std::pair<int32_t, int32_t>>;

// Few or many different words, few or many errors, and stretches that one side lacks.
std::pair<Text, Text> RandomTexts(int seed) {
  std::mt19937 random(seed);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const int vocabulary = std::array{1, 2, 4, 30, 2000}[below(5)];
  const int percent = std::array{0, 3, 15, 50, 100}[below(5)];
  Text right(below(900)), heard;
  for (int32_t& word : right) word = below(vocabulary);
  for (size_t i = 0; i < right.size(); ++i) {
    if (below(500) == 0) heard.insert(heard.end(), below(200), below(vocabulary));
    const int error = below(100) < percent ? 1 + below(3) : 0;
    if (error == 1) heard.push_back(below(vocabulary));
    if (error != 2) heard.push_back(error == 3 ? below(vocabulary + 1) : right[i]);
    if (below(500) == 0) i += below(200);
  }
  return {right, heard};
}

Tokens AsWords(const Text& text) {
  Tokens words;
  for (const int32_t symbol : text) words.push_back({.word = std::to_string(symbol)});
  return words;
}

Steps InWholeTable(const Text& right, const Text& heard, int substitution, int gap) {
  const int rows = static_cast<int>(right.size()), columns = static_cast<int>(heard.size());
  std::vector<int> table((rows + 1) * (columns + 1));
  const auto cell = [cells = table.data(), columns](int i, int j) -> int& {
    return cells[i * (columns + 1) + j];
  };
  const auto paired = [&, a = right.data(), b = heard.data()](int i, int j) {
    return cell(i - 1, j - 1) + (a[i - 1] == b[j - 1] ? 0 : substitution);
  };
  for (int i = 0; i <= rows; ++i) {
    for (int j = 0; j <= columns; ++j) {
      cell(i, j) = i == 0 || j == 0
                       ? (i + j) * gap
                       : std::min(paired(i, j), std::min(cell(i - 1, j), cell(i, j - 1)) + gap);
    }
  }
  Steps steps;
  for (int i = rows, j = columns; i > 0 || j > 0;) {
    if (i > 0 && j > 0 && cell(i, j) == paired(i, j)) {
      steps.emplace_back(i--, j--);
    } else if (j > 0 && cell(i, j) == cell(i, j - 1) + gap) {
      steps.emplace_back(0, j--);
    } else {
      steps.emplace_back(i--, 0);
    }
  }
  std::ranges::reverse(steps);
  return steps;
}

Steps Aligned(const Tokens& right, const Tokens& heard, Costs costs) {
  Numbering numbering;
  const Network reference(right, {}, numbering), hypothesis(heard, {}, numbering);
  Steps steps;
  for (const auto [a, b] : Align(reference, hypothesis, costs)) steps.emplace_back(a, b);
  return steps;
}

TEST(Aligner, LongTextsAreAlignedAsInTheWholeTable) {
  for (int seed = 0; seed < 80; ++seed) {
    const auto [right, heard] = RandomTexts(seed);
    const Costs costs = seed % 2 == 0 ? Costs::kSclite : Costs::kFewestErrors;
    const Steps expected = costs == Costs::kSclite ? InWholeTable(right, heard, 4, 3)
                                                   : InWholeTable(right, heard, 10'001, 10'000);
    Tokens words = AsWords(right);
    EXPECT_EQ(Aligned(words, AsWords(heard), costs), expected) << "seed " << seed;
    if (words.empty()) continue;
    // Braces around the whole change nothing, but take the way for texts with alternatives.
    words.insert(words.begin(), {Token::Kind::kOpen});
    words.push_back({Token::Kind::kClose});
    EXPECT_EQ(Aligned(words, AsWords(heard), costs), expected) << "seed " << seed;
  }
}

TEST(Aligner, LongTextsHaveTheFewestEdits) {
  for (int seed = 0; seed < 400; ++seed) {
    const auto [right, heard] = RandomTexts(seed);
    EXPECT_EQ(CountFewestEdits(right, heard), ops::CountEdits(right, heard)) << "seed " << seed;
  }
}

TEST(Aligner, TheCorridorGrowsWithTheLengthAlone) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  Text right(20'000), heard;
  for (int32_t& word : right) word = static_cast<int32_t>(random() % 30);
  for (const int32_t word : right)
    heard.insert(heard.end(), random() % 10 > 0 ? 1 : random() % 3, word);
  for (const Costs costs : {Costs::kSclite, Costs::kFewestErrors}) {
    int64_t cells = 0;
    for (const auto [first, last] : FindCorridor(right, heard, costs)) cells += last - first + 1;
    EXPECT_LT(cells, 50 * std::ssize(right));
  }
}

}  // namespace
}  // namespace cairn::scoring

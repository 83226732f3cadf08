#include "worker/toolkit/search/frame_search.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>
#include <set>

#include "worker/toolkit/search/pauses.h"

namespace cairn::search {
namespace {

using ::testing::ElementsAre;

// The output of each frame has all but certainty.
std::vector<float> SureScores(const std::vector<int32_t>& path, int32_t outputs) {
  std::vector<float> scores(path.size() * outputs, -9);
  for (size_t frame = 0; frame < path.size(); ++frame) scores[frame * outputs + path[frame]] = 0;
  return scores;
}

TEST(FrameSearch, AWideBeamGivesAllLabelsWithTheSumsOfTheirPaths) {
  constexpr int kFrames = 5, kOutputs = 3;
  int unlike_greedy = 0;
  for (int seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const int32_t blank = seed % kOutputs;
    std::vector<float> scores(size_t{kFrames} * kOutputs);
    for (float& score : scores) score = std::uniform_real_distribution<float>(-2, 0)(random);
    std::map<std::vector<int32_t>, double> sums;
    for (int path = 0; path < std::pow(kOutputs, kFrames); ++path) {
      std::vector<int32_t> labels;
      double score = 0;
      for (int frame = 0, rest = path, before = -1; frame < kFrames; ++frame, rest /= kOutputs) {
        const int output = rest % kOutputs;
        if (std::exchange(before, output) != output && output != blank) labels.push_back(output);
        score += scores[frame * kOutputs + output];
      }
      sums[labels] += std::exp(score);
    }
    TextScorer text;
    const std::vector<Transcript> found = FrameBeamSearch({scores, kOutputs}, {.filler = blank},
                                                          {.size = 100, .transcripts = 100}, text);
    ASSERT_EQ(found.size(), sums.size());
    EXPECT_TRUE(std::ranges::is_sorted(found, std::greater(), &Transcript::score));
    for (const Transcript& it : found) EXPECT_NEAR(it.score, std::log(sums.at(it.labels)), 1e-5);
    unlike_greedy += GreedyCtcSearch({scores, kOutputs}, blank).labels != found[0].labels;
  }
  EXPECT_GT(unlike_greedy, 0);
}

TEST(FrameSearch, RepeatsMergeUnlessABlankPartsThem) {
  const std::vector<float> scores = SureScores({0, 0, 2, 0, 1, 1, 2}, 3);
  TextScorer text;
  for (const Transcript& found :
       {GreedyCtcSearch({scores, 3}, 2),
        FrameBeamSearch({scores, 3}, {.filler = 2}, {.size = 1}, text)[0],
        FrameBeamSearch({scores, 3}, {.filler = 2}, {.size = 9}, text)[0]}) {
    ASSERT_THAT(found.labels, ElementsAre(0, 0, 1));
    std::vector<int32_t> frames;
    for (const Mark& it : found.marks) frames.insert(frames.end(), {it.first_frame, it.last_frame});
    EXPECT_THAT(frames, ElementsAre(0, 1, 3, 3, 4, 5));
  }
}

TEST(FrameSearch, TiesAndImpossibleFramesLeaveAResult) {
  for (const float score : {0.0F, kImpossible}) {
    for (const float threshold : {0.0F, 5.0F}) {
      const std::vector<float> scores(40, score);
      TextScorer text;
      const auto found = FrameBeamSearch(
          {scores, 4}, {.filler = 3}, {.size = 2, .threshold = threshold, .transcripts = 9}, text);
      EXPECT_THAT(found.size(), testing::AllOf(testing::Ge(1), testing::Le(2)));
    }
  }
}

// Each doubt early on doubles the prefixes that are as good as the best.
TEST(FrameSearch, OldDoubtsLeaveTheBeamAndStayAmongTheBestTranscripts) {
  WordTree::Builder words;
  words.Add(std::vector{0, 2, 2, 2, 2}, {.number = 0}, 0);
  words.Add(std::vector{1, 2, 2, 2, 2}, {.number = 1}, 0);
  const WordTree tree = std::move(words).Build();
  constexpr int kWords = 6000, kOutputs = 4;
  std::vector<float> scores;
  const std::vector<float> one = SureScores({0, 2, 3, 2, 3, 2, 3, 2}, kOutputs);
  for (int word = 0; word < kWords; ++word) {
    scores.insert(scores.end(), one.begin(), one.end());
    scores[word * one.size() + 1] = word == 7 ? -0.1F : word == 3000 ? -0.3F : -1;
  }
  TextScorer text({.lexicon = &tree}, {}, {});
  const auto found =
      FrameBeamSearch({scores, kOutputs}, {.filler = 3}, {.size = 8, .transcripts = 4}, text);
  std::vector<std::set<int>> second_words;
  for (const Transcript& transcript : found) {
    ASSERT_EQ(transcript.labels.size(), 5 * kWords);
    std::set<int>& places = second_words.emplace_back();
    for (int word = 0; word < kWords; ++word) {
      if (transcript.marks[5 * word + 4].word == 1) places.insert(word);
    }
  }
  EXPECT_THAT(second_words,
              ElementsAre(std::set<int>(), std::set{7}, std::set{3000}, std::set{7, 3000}));
  EXPECT_NEAR(found[0].score - found[3].score, 0.4, 0.01);
}

TEST(CutAtPauses, CutsInTheMiddleOfTheLongestPauseInReach) {
  const std::vector<float> scores =
      SureScores({1, 1, 0, 0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, 2);
  EXPECT_THAT(CutAtPauses({scores, 2}, 1, 9), ElementsAre(7, 16, 18));
  EXPECT_THAT(CutAtPauses({scores, 2}, 1, 18), ElementsAre(18));
}

}  // namespace
}  // namespace cairn::search

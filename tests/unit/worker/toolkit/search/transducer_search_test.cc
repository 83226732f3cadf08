#include "worker/toolkit/search/transducer_search.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>

namespace cairn::search {
namespace {

using Labels = std::vector<int32_t>;
// The outputs' probabilities for a sequence, on a frame, after some labels.
using Model = std::function<std::vector<double>(int64_t, int64_t, const Labels&)>;

Model RandomModel(int seed, int outputs) {
  return [=](int64_t sequence, int64_t frame, const Labels& labels) {
    uint64_t key = (seed * 31 + sequence) * 31 + frame;
    for (const int32_t label : labels) key = key * 1000003 + label + 1;
    std::minstd_rand random(key % 2147483647 * 48271 + 1);
    random.discard(3);
    std::vector<double> shares(outputs);
    double sum = 0;
    for (double& share : shares) sum += share = std::exp(2 * std::normal_distribution()(random));
    for (double& share : shares) share /= sum;
    return shares;
  };
}

TransducerScorer ScorerOf(const Model& model, int* calls = nullptr) {
  return [=, scores = std::vector<float>()](const PrefixTree& prefixes, auto queries) mutable {
    if (calls != nullptr) ++*calls;
    scores.clear();
    for (const auto& [sequence, frame, prefix] : queries) {
      for (const double share : model(sequence, frame, prefixes.Labels(prefix))) {
        scores.push_back(std::log(share));
      }
    }
    return std::span<const float>(scores);
  };
}

// Each label sequence's probability, from every path one by one.
std::map<Labels, double> Exhaustive(const Model& model, int64_t sequence, int64_t frames,
                                    const TransducerOptions& options) {
  std::map<Labels, double> sums;
  const auto walk = [&](auto& self, int64_t frame, int64_t taken, const Labels& labels,
                        double share) -> void {
    if (frame == frames) {
      sums[labels] += share;
      return;
    }
    const std::vector<double> next = model(sequence, frame, labels);
    for (int32_t output = 0; output < std::ssize(next); ++output) {
      Labels longer = labels;
      longer.push_back(output);
      if (output == options.blank) {
        self(self, frame + 1, 0, labels, share * next[output]);
      } else if (taken < options.max_labels_per_frame) {
        self(self, frame, taken + 1, longer, share * next[output]);
      }
    }
  };
  walk(walk, 0, 0, {}, 1);
  return sums;
}

TEST(TransducerSearch, AWideBeamSumsEveryPath) {
  const std::vector<int64_t> frames = {3, 0, 1, 2};
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const TransducerOptions options{.blank = seed % 3, .max_labels_per_frame = 1 + seed % 2};
    const Model model = RandomModel(seed, 3);
    const auto found = TransducerBeamSearch(frames, ScorerOf(model), options, 1000);
    for (size_t i = 0; i < frames.size(); ++i) {
      const std::map<Labels, double> sums = Exhaustive(model, i, frames[i], options);
      ASSERT_EQ(found[i].size(), sums.size());
      EXPECT_TRUE(std::ranges::is_sorted(found[i], std::greater<>(), &TransducerHypothesis::score));
      for (const TransducerHypothesis& hypothesis : found[i]) {
        EXPECT_NEAR(hypothesis.score, std::log(sums.at(hypothesis.labels)), 1e-5);
      }
    }
  }
}

TEST(TransducerSearch, ANarrowBeamCountsNoPathTwiceAndBeatsGreedySearch) {
  const std::vector<int64_t> frames = {3};
  const TransducerOptions options{.blank = 2, .max_labels_per_frame = 2};
  int right_by_beam = 0, right_by_greedy = 0;
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const Model model = RandomModel(seed, 3);
    const std::map<Labels, double> sums = Exhaustive(model, 0, frames[0], options);
    const Labels best =
        std::ranges::max_element(sums, {}, [](auto& it) { return it.second; })->first;
    const auto beam = TransducerBeamSearch(frames, ScorerOf(model), options, 4)[0];
    ASSERT_EQ(beam.size(), 4);
    for (const TransducerHypothesis& hypothesis : beam) {
      EXPECT_LE(hypothesis.score, std::log(sums.at(hypothesis.labels)) + 1e-5);
    }
    right_by_beam += beam[0].labels == best;
    right_by_greedy += GreedyTransducerSearch(frames, ScorerOf(model), options)[0].labels == best;
  }
  EXPECT_GE(right_by_beam, 90);
  EXPECT_LT(right_by_greedy, right_by_beam);
}

TEST(TransducerSearch, AnUnlikelyPathAddsToAPrefixInTheBeam) {
  // The label on frame 0 has 0.4, and no label there has 0.6. On frame 1, 0.15 follows late.
  const Model model = [](int64_t, int64_t frame, const Labels& labels) -> std::vector<double> {
    if (!labels.empty()) return {0, 1};
    return frame == 0 ? std::vector{0.4, 0.6} : std::vector{0.25, 0.75};
  };
  const auto beam = TransducerBeamSearch(std::vector<int64_t>{2}, ScorerOf(model), {1, 3}, 2)[0];
  EXPECT_EQ(beam[0].labels, Labels{0});
  EXPECT_NEAR(std::exp(beam[0].score), 0.55, 1e-6);
}

TEST(TransducerSearch, OldDoubtsLeaveRoomForAWordThatStartsBadly) {
  WordTree::Builder words;
  const std::vector<Labels> spellings = {{1}, {2}, {3}, {4, 4}, {5, 5}};
  for (int32_t i = 0; i < std::ssize(spellings); ++i) words.Add(spellings[i], {.number = i}, 0);
  const WordTree tree = std::move(words).Build();
  // One label on each frame: 1 or 2 three times, 3 for long, rather 4 than 5, and then 5.
  constexpr int64_t kFrames = 60;
  const Model model = [](int64_t, int64_t frame, const Labels& labels) {
    std::vector<double> shares(6, 1e-6);
    if (std::ssize(labels) > frame) {
      shares[0] = 1;
    } else if (frame < 3) {
      shares[1] = shares[2] = 0.5;
    } else if (frame == kFrames - 2) {
      shares[4] = 0.9;
      shares[5] = 0.1;
    } else {
      shares[frame == kFrames - 1 ? 5 : 3] = 1;
    }
    return shares;
  };
  TextScorer text({.lexicon = &tree}, {}, {});
  const auto found =
      TransducerBeamSearch(std::vector{kFrames}, ScorerOf(model),
                           {.blank = 0, .max_labels_per_frame = 1, .text = &text}, 4);
  EXPECT_EQ(found[0][0].labels.back(), 5);
  EXPECT_NEAR(found[0][0].score, std::log(0.125 * 0.1), 1e-3);
}

TEST(TransducerSearch, GreedySearchFollowsTheBestOutputWithOneCallForAllSequences) {
  const std::vector<int64_t> frames = {7, 0, 12, 1};
  for (int seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    const TransducerOptions options{.blank = seed % 4, .max_labels_per_frame = 1 + seed % 3};
    const Model model = RandomModel(seed, 4);
    int calls = 0;
    const auto found = GreedyTransducerSearch(frames, ScorerOf(model, &calls), options);
    int64_t longest_path = 0;
    for (size_t i = 0; i < frames.size(); ++i) {
      Labels labels;
      for (int64_t frame = 0; frame < frames[i]; ++frame) {
        for (int64_t taken = 0; taken < options.max_labels_per_frame; ++taken) {
          const std::vector<double> next = model(i, frame, labels);
          const int32_t best = std::ranges::max_element(next) - next.begin();
          if (best == options.blank) break;
          labels.push_back(best);
        }
      }
      EXPECT_EQ(found[i].labels, labels);
      longest_path = std::max(longest_path, frames[i] + std::ssize(labels));
    }
    EXPECT_EQ(calls, longest_path);
  }
}

TEST(TransducerSearch, ASequenceDoesNotDependOnItsBatch) {
  const Model model = RandomModel(1, 5);
  const TransducerOptions options{.blank = 0, .max_labels_per_frame = 3};
  const auto alone = TransducerBeamSearch(std::vector<int64_t>{9}, ScorerOf(model), options, 3);
  const auto among =
      TransducerBeamSearch(std::vector<int64_t>{9, 4, 14}, ScorerOf(model), options, 3);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(alone[0][i].labels, among[0][i].labels);
    EXPECT_EQ(alone[0][i].score, among[0][i].score);
  }
}

TEST(TransducerSearch, SaysWhenTheLimitOfLabelsOnAFrameMatters) {
  const Model five_labels = [](int64_t, int64_t, const Labels& labels) {
    return labels.size() < 5 ? std::vector{0.9, 0.1} : std::vector{0.1, 0.9};
  };
  const std::vector<int64_t> frames = {1};
  for (const int64_t limit : {4, 5}) {
    const auto greedy = GreedyTransducerSearch(frames, ScorerOf(five_labels), {1, limit})[0];
    EXPECT_EQ(greedy.labels, Labels(limit, 0));
    EXPECT_EQ(greedy.was_cut_short, limit == 4);
    const auto beams = TransducerBeamSearch(frames, ScorerOf(five_labels), {1, limit}, 9);
    for (const auto& found : beams[0]) {
      EXPECT_EQ(found.was_cut_short, limit == 4 && found.labels.size() == 4);
    }
  }
}

}  // namespace
}  // namespace cairn::search

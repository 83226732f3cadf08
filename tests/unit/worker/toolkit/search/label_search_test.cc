#include "worker/toolkit/search/label_search.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "worker/toolkit/search/ctc_prefix.h"

namespace cairn::search {
namespace {

using Labels = std::vector<int32_t>;

constexpr int64_t kLabelOutputs = 3;

std::vector<float> RandomDistributions(int64_t rows, std::mt19937& random) {
  std::vector<float> scores(rows * kLabelOutputs);
  std::normal_distribution<float> normal(0, 2);
  for (int64_t row = 0; row < rows; ++row) {
    const auto own = std::span(scores).subspan(row * kLabelOutputs, kLabelOutputs);
    double sum = 0;
    for (float& score : own) sum += std::exp(score = normal(random));
    for (float& score : own) score -= std::log(sum);
  }
  return scores;
}

// Each transcript's probability, from every path by itself.
std::map<Labels, double> SumEveryCtcPath(std::span<const float> scores, int32_t blank) {
  const int64_t frames = std::ssize(scores) / kLabelOutputs;
  std::map<Labels, double> sums;
  for (int64_t path = 0; path < std::pow(kLabelOutputs, frames); ++path) {
    Labels labels;
    double score = 0;
    for (int64_t t = 0, rest = path, last = -1; t < frames; ++t, rest /= kLabelOutputs) {
      const auto output = static_cast<int32_t>(rest % kLabelOutputs);
      score += scores[t * kLabelOutputs + output];
      if (output != last && output != blank) labels.push_back(output);
      last = output;
    }
    sums[labels] += std::exp(score);
  }
  return sums;
}

// Its scores depend on the whole prefix, which it knows only by following the parents.
class RandomDecoder {
 public:
  RandomDecoder(int seed, int32_t end) : random_(seed), end_(end) {}

  const std::vector<float>& After(int64_t sequence, const Labels& prefix) {
    std::vector<float>& scores = scores_[{sequence, prefix}];
    if (scores.empty()) scores = RandomDistributions(1, random_);
    return scores;
  }

  double ScoreOf(int64_t sequence, const Labels& labels) {
    double score = After(sequence, labels)[end_];
    for (auto it = labels.begin(); it != labels.end(); ++it)
      score += After(sequence, {labels.begin(), it})[*it];
    return score;
  }

  NextLabelScores Stepper() {
    return [this, prefixes = std::vector<Labels>()](auto extensions) mutable {
      std::vector<Labels> next;
      std::vector<float> scores;
      EXPECT_TRUE(std::ranges::is_sorted(extensions, {}, &LabelExtension::sequence));
      for (const LabelExtension& it : extensions) {
        next.push_back(prefixes.empty() ? Labels() : prefixes.at(it.parent));
        EXPECT_EQ(it.label == end_, prefixes.empty());
        if (!prefixes.empty()) next.back().push_back(it.label);
        std::ranges::copy(After(it.sequence, next.back()), std::back_inserter(scores));
      }
      prefixes = std::move(next);
      return scores;
    };
  }

 private:
  std::mt19937 random_;
  int32_t end_;
  std::map<std::pair<int64_t, Labels>, std::vector<float>> scores_;
};

std::vector<Labels> AllTranscripts(int64_t max_length, int32_t end) {
  std::vector<Labels> all(1);
  for (size_t i = 0; i < all.size() && std::ssize(all[i]) < max_length; ++i) {
    for (int32_t label = 0; label < kLabelOutputs; ++label) {
      if (label == end) continue;
      all.push_back(all[i]);
      all.back().push_back(label);
    }
  }
  return all;
}

TEST(CtcPrefix, EqualsTheSumOverAllPaths) {
  for (int seed = 0; seed < 21; ++seed) {
    std::mt19937 random(seed);
    const int32_t blank = seed % kLabelOutputs;
    const std::vector<float> scores = RandomDistributions(seed % 7, random);
    auto sums = SumEveryCtcPath(scores, blank);
    for (const Labels& labels : AllTranscripts(4, blank)) {
      CtcPrefix prefix(scores, kLabelOutputs, blank);
      double as_start = 0, expected = 0;
      for (const int32_t label : labels) {
        as_start = prefix.ScoreOf(label);
        prefix = prefix.Extended(label);
      }
      for (const auto& [whole, sum] : sums) {
        if (std::ranges::mismatch(labels, whole).in1 == labels.end()) expected += sum;
      }
      EXPECT_NEAR(std::exp(as_start), expected, 1e-5 * expected) << "seed " << seed;
      EXPECT_NEAR(std::exp(prefix.ScoreOf(blank)), sums[labels], 1e-5 * sums[labels]) << seed;
    }
  }
}

TEST(SearchLabels, WithRoomForEveryTranscriptFindsTheBest) {
  for (int seed = 0; seed < 180; ++seed) {
    const LabelSearchOptions options{.outputs = kLabelOutputs,
                                     .end = static_cast<int32_t>(seed % kLabelOutputs),
                                     .beam_size = 64,
                                     .length_exponent = seed / 3 % 3 * 0.6,
                                     .ctc_weight = seed / 9 % 3 * 0.4};
    std::mt19937 random(seed);
    RandomDecoder decoder(seed + 1000, options.end);
    std::vector<std::vector<float>> frames(4);
    std::vector<LabelSearchInput> inputs;
    for (std::vector<float>& scores : frames) {
      scores = RandomDistributions(static_cast<int64_t>(random() % 6), random);
      inputs.push_back({static_cast<int64_t>(random() % 6), scores});
    }
    const std::vector<LabelSearchResult> found = SearchLabels(inputs, options, decoder.Stepper());
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      auto by_ctc = SumEveryCtcPath(frames[i], options.end);
      Transcript best{.score = -INFINITY};
      for (const Labels& labels : AllTranscripts(inputs[i].max_length, options.end)) {
        double score = (1 - options.ctc_weight) * decoder.ScoreOf(i, labels);
        if (options.ctc_weight > 0) score += options.ctc_weight * std::log(by_ctc[labels]);
        score /= std::pow(labels.size() + 1, options.length_exponent);
        if (score > best.score) best = {labels, score};
      }
      EXPECT_EQ(found[i].labels, best.labels) << "seed " << seed;
      EXPECT_NEAR(found[i].score, best.score, 1e-5) << "seed " << seed;
    }
  }
}

TEST(SearchLabels, WithABeamOfOneTakesTheBestLabelOfEachStep) {
  RandomDecoder decoder(1, /*end=*/2);
  const std::vector<LabelSearchInput> inputs(50, {.max_length = 4});
  const auto found = SearchLabels(
      inputs, {.outputs = kLabelOutputs, .end = 2, .length_exponent = 1}, decoder.Stepper());
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    Labels labels;
    while (labels.size() < 4) {
      const std::vector<float>& scores = decoder.After(i, labels);
      const auto best = static_cast<int32_t>(std::ranges::max_element(scores) - scores.begin());
      if (best == 2) break;
      labels.push_back(best);
    }
    EXPECT_EQ(found[i].labels, labels);
  }
}

TEST(SearchLabels, PoorShortTranscriptsDoNotEndItEarly) {
  int64_t steps = 0;
  const auto sure_of_twenty = [&](std::span<const LabelExtension> prefixes) {
    const bool is_over = steps++ >= 20;
    std::vector<float> scores;
    for (size_t i = 0; i < prefixes.size(); ++i)
      scores.insert(scores.end(), {is_over ? -5 : -0.01F, -9, is_over ? -0.01F : -5});
    return scores;
  };
  const LabelSearchInput input{.max_length = 1000};
  const auto found =
      SearchLabels({&input, 1}, {.outputs = 3, .end = 2, .beam_size = 3}, sure_of_twenty);
  EXPECT_EQ(found[0].labels, Labels(20, 0));
  EXPECT_EQ(steps, 21);
}

}  // namespace
}  // namespace cairn::search

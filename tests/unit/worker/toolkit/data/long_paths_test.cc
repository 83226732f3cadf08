#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "worker/toolkit/data/labels/vocabulary.h"
#include "worker/toolkit/train/topologies/best_path.h"
#include "worker/toolkit/train/topologies/topology.h"

namespace cairn::train {
namespace {

constexpr int kLetters = 8, kBlank = kLetters;
constexpr double kNone = -std::numeric_limits<double>::infinity();

// The best score of all paths, or of those that `allows` lets pass.
double PlainViterbi(const PathGraph& graph, const PathScores& scores, const auto& allows) {
  std::vector<double> best;
  best.reserve(graph.positions.size());
  for (const auto& position : graph.positions) best.push_back(position.start_weight);
  for (int64_t frame = 0; frame < scores.frames(); ++frame) {
    std::vector<double> next = best;
    if (frame > 0) {
      for (double& score : next) score += graph.loop_weight;
      for (const auto& [from, to, weight] : graph.steps)
        next[to] = std::max(next[to], best[from] + weight);
    }
    for (int i = 0; i < std::ssize(next); ++i)
      best[i] = allows(frame, i) ? next[i] + scores.at(frame)[graph.positions[i].output] : kNone;
  }
  double result = kNone;
  for (size_t i = 0; i < best.size(); ++i)
    if (graph.positions[i].is_final) result = std::max(result, best[i]);
  return result;
}

TEST(LongPaths, TheWayBackFindsTheBestPathInAnyCorridor) {
  int found = 0;
  for (int seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    std::vector<data::WordVariants> words(random() % 12);
    for (auto& word : words) {
      word.variants.resize(1 + random() % 3);
      for (auto& [labels, log_probability] : word.variants) {
        labels.resize(1 + random() % 3);
        for (int32_t& label : labels) label = static_cast<int32_t>(random() % 3);
        log_probability = -static_cast<float>(random() % 3);
      }
    }
    const params::FullSumLoss hmm{.states_per_label = 2,
                                  .loop_probability = 0.7,
                                  .silence = params::FullSumLoss::Silence(seed / 2 % 3)};
    const PathGraph graph =
        (seed % 2 == 0 ? Topology::Ctc(kBlank) : Topology::Hmm(hmm, 3)).GraphOf(words);
    std::vector<float> values((1 + random() % 300) * (kLetters + 1));
    for (float& value : values) value = -static_cast<float>(random() % 1000) / 100;
    const PathScores scores{values, kLetters + 1};
    std::vector<int32_t> middle;
    middle.reserve(scores.frames());
    for (int64_t frame = 0; frame < scores.frames(); ++frame)
      middle.push_back(static_cast<int32_t>(frame * std::ssize(graph.positions) / scores.frames()));
    const int64_t reach = seed % 5 == 0 ? 1000 : 2 + seed % 20;
    const auto inside = [&](int64_t frame, int i) { return std::abs(i - middle[frame]) <= reach; };
    const double best = PlainViterbi(graph, scores, inside);
    const std::vector<int32_t> path = BestPathWithin(graph, scores, {middle, reach}, seed % 40);
    ASSERT_EQ(path.empty(), best == kNone) << seed;
    if (path.empty()) continue;
    ++found;
    const auto on_path = [&](int64_t frame, int i) { return i == path[frame]; };
    EXPECT_NEAR(PlainViterbi(graph, scores, on_path), best, 1e-9) << seed;
  }
  EXPECT_GT(found, 80);
}

// A model that is sure of each spoken letter for a frame, and of blanks between them.
std::vector<float> Hearing(const std::vector<int32_t>& spoken, std::mt19937& random) {
  std::vector<float> values;
  const auto add = [&](int32_t output) {
    for (int i = 0; i <= kLetters; ++i)
      values.push_back((i == output ? 0.0F : -6.0F) - static_cast<float>(random() % 1000) / 1000);
  };
  for (const int32_t letter : spoken) {
    add(random() % 20 == 0 ? kBlank : letter);
    for (size_t i = 0, pause = 1 + random() % 3; i < pause; ++i) add(kBlank);
  }
  return values;
}

TEST(LongPaths, TheCorridorWidensUntilItHoldsTheBestPath) {
  enum Fault { kNoFault, kSilence, kUntranscribed, kUnspoken, kSwapped, kUntrained, kFaults };
  for (int seed = 0; seed < 2 * kFaults; ++seed) {
    std::mt19937 random(seed);
    std::vector<int32_t> text(3000);
    for (int32_t& letter : text) letter = static_cast<int32_t>(random() % kLetters);
    std::vector<int32_t> spoken = text;
    const int fault = seed % kFaults, place = 200 + static_cast<int>(random() % 1500);
    const auto at = spoken.begin() + place;
    if (fault == kSilence) spoken.insert(at, 1500, kBlank);
    if (fault == kUntranscribed) text.erase(text.begin() + place, text.begin() + place + 400);
    if (fault == kUnspoken) spoken.erase(at, at + 400);
    if (fault == kSwapped) std::rotate(at, at + 300, at + 1000);
    if (fault == kUntrained) std::ranges::fill(spoken, kBlank);
    const std::vector<float> values = Hearing(spoken, random);
    const PathGraph graph = Topology::Ctc(kBlank).GraphOf(text);
    const FoundPath exact = FindBestPath(graph, {values, kLetters + 1});
    const FoundPath near = FindBestPath(graph, {values, kLetters + 1}, {0, /*first_reach=*/200});
    EXPECT_TRUE(!exact.positions.empty() && !exact.best_within) << seed;
    EXPECT_TRUE(near.positions == exact.positions) << seed;
    EXPECT_TRUE(near.best_within || (fault != kNoFault && fault != kSilence)) << seed;
  }
}

}  // namespace
}  // namespace cairn::train

#include "worker/toolkit/train/topologies/best_path.h"

#include <algorithm>
#include <cstdlib>

namespace cairn::train {
namespace {

// What the model would say without a transcript.
struct FreePath {
  std::vector<float> scores;
  std::vector<int64_t> states_so_far;  // By frame, not counting blanks or silence.
};

FreePath FreePathOf(const PathGraph& graph, const PathScores& scores) {
  const auto filler =
      std::ranges::find(graph.positions, PathGraph::kFiller, &PathGraph::Position::unit);
  FreePath path;
  int64_t previous = -1, states = 0;
  for (int64_t frame = 0; frame < scores.frames(); ++frame) {
    const std::span<const float> row = scores.at(frame);
    const int64_t best = std::ranges::max_element(row) - row.begin();
    states += best != previous && (filler == graph.positions.end() || best != filler->output);
    previous = best;
    path.scores.push_back(row[best]);
    path.states_so_far.push_back(states);
  }
  return path;
}

// Guesses each frame's position. The guess moves on whenever the model hears a label, and so stands
// still in pauses. The labels that a weak model misses are spread evenly over all frames.
std::vector<int32_t> GuessPositions(const PathGraph& graph, const FreePath& free) {
  const auto frames = static_cast<double>(free.scores.size());
  const auto heard = static_cast<double>(free.states_so_far.back());
  const double missed = std::max(static_cast<double>(graph.usual_states) - heard, 1.0);
  std::vector<int32_t> positions;
  for (const int64_t states : free.states_so_far) {
    const double elapsed = static_cast<double>(positions.size()) / frames;
    const double share = (static_cast<double>(states) + missed * elapsed) / (heard + missed);
    positions.push_back(
        static_cast<int32_t>(share * static_cast<double>(graph.positions.size() - 1)));
  }
  return positions;
}

// The length, in positions, of the longest passage in which `path` scores much further below the
// free path than it usually does. Only there could a distant path gain much: one that skips what
// the transcript lacks, say, and then catches up.
int64_t LongestDisagreement(const PathGraph& graph, const PathScores& scores, const FreePath& free,
                            std::span<const int32_t> guess, std::span<const int32_t> path) {
  constexpr int32_t kBlockPositions = 128;
  constexpr double kTimesUsual = 3, kLeastShortfall = 32;
  // A block ends once the transcript or the speech has advanced so far.
  std::vector<double> shortfalls = {0};
  for (size_t frame = 0, first = 0; frame < path.size(); ++frame) {
    if (std::max(path[frame] - path[first], guess[frame] - guess[first]) >= kBlockPositions) {
      shortfalls.push_back(0);
      first = frame;
    }
    const float own = scores.at(static_cast<int64_t>(frame))[graph.positions[path[frame]].output];
    shortfalls.back() += free.scores[frame] - own;
  }
  std::vector<double> sorted = shortfalls;
  std::ranges::sort(sorted);
  const double bound = kTimesUsual * sorted[sorted.size() / 10] + kLeastShortfall;
  int64_t length = 0, longest = 0;
  for (const double shortfall : shortfalls) {
    // A few good blocks do not end a passage.
    length = std::max<int64_t>(0, length + (shortfall > bound ? 4 : -1) * kBlockPositions / 4);
    longest = std::max(longest, length);
  }
  return longest;
}

}  // namespace

FoundPath FindBestPath(const PathGraph& graph, const PathScores& scores, const PathLimits& limits) {
  const int64_t count = std::ssize(graph.positions);
  std::vector<int32_t> middle(scores.frames());
  if (count * scores.frames() > limits.exact_cells) {
    const FreePath free = FreePathOf(graph, scores);
    const std::vector<int32_t> guess = GuessPositions(graph, free);
    middle = guess;
    // A corridor of more than a third of all positions would save too little.
    for (int64_t reach = limits.first_reach; 6 * reach < count; reach *= 2) {
      std::vector<int32_t> path = BestPathWithin(graph, scores, {middle, reach});
      if (path.empty()) continue;
      int64_t furthest = 0;
      for (size_t i = 0; i < path.size(); ++i)
        furthest = std::max<int64_t>(furthest, std::abs(path[i] - middle[i]));
      if (2 * std::max(furthest, LongestDisagreement(graph, scores, free, guess, path)) <= reach)
        return {std::move(path), reach - furthest};
      middle = std::move(path);
    }
  }
  return {BestPathWithin(graph, scores, {middle, count})};
}

}  // namespace cairn::train

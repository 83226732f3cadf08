// Sums and best paths over automata in which every edge consumes one frame.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace cairn::ops {

// A batch of automata as users give it, in host memory. State numbers run through the batch.
struct EdgeList {
  int64_t batch = 0;
  int64_t count = 0;
  const int32_t* edges = nullptr;             // (4, count): from, to, class, sequence.
  const float* weights = nullptr;             // (count)
  const int32_t* start_end_states = nullptr;  // (2, batch)
};

struct OwnedEdgeList {
  std::vector<int32_t> edges;
  std::vector<float> weights;
  std::vector<int32_t> start_end_states;

  EdgeList View() const {
    return {std::ssize(start_end_states) / 2, std::ssize(weights), edges.data(), weights.data(),
            start_end_states.data()};
  }
};

// One sequence's automaton, without the edges that lie on no path from start to end.
struct Automaton {
  struct Edge {
    int32_t from;
    int32_t to;
    int32_t emission;  // Indexes `classes`.
    float weight;      // +log
  };

  int32_t states = 0;
  int32_t start = 0;
  int32_t end = 0;
  std::vector<Edge> edges;  // In the user's order.
  std::vector<int32_t> classes;
};

enum class WeightSign { kCosts, kLogProbabilities };

// Checks the list against the number of classes; throws std::invalid_argument.
std::vector<Automaton> SplitAutomata(const EdgeList& list, int64_t classes, WeightSign sign);

struct FrameScores {
  int64_t frames = 0;
  int64_t batch = 0;
  int64_t classes = 0;
  const float* scores = nullptr;  // (frames, batch, classes), or batch first.
  bool time_major = true;
  const int32_t* lengths = nullptr;  // (batch)

  constexpr const float* Row(int64_t t, int64_t b) const {
    return scores + (time_major ? t * batch + b : b * frames + t) * classes;
  }
};

// From costs (-log), writes fwdbwd (frames, batch, classes), the cost of each class's share of all
// paths, and obs_scores (frames, batch), the cost of all paths. Both are +inf without a path.
void BaumWelch(const FrameScores& costs, const std::vector<Automaton>& automata, float* fwdbwd,
               float* obs_scores);

struct ViterbiResults {
  int32_t* alignment = nullptr;  // (frames, batch) classes
  float* scores = nullptr;       // (batch); -inf without a path.
  int32_t filler = 0;            // The class of padded frames, and of all frames without a path.
};

// From +log scores. Among equal ways into a state the earliest edge wins.
void Viterbi(const FrameScores& scores, const std::vector<Automaton>& automata,
             const ViterbiResults& results);

// Items grouped by a key, each group in the items' order.
struct Grouping {
  template <typename Item>
  Grouping(const std::vector<Item>& items, int32_t Item::* key, int32_t keys)
      : begins(keys + 2), members(items.size()) {
    for (const Item& item : items) ++begins[item.*key + 2];
    for (std::size_t k = 1; k < begins.size(); ++k) begins[k] += begins[k - 1];
    for (int32_t i = 0; i < std::ssize(items); ++i) members[begins[items[i].*key + 1]++] = i;
    begins.pop_back();
  }

  int32_t Size(int32_t key) const { return begins[key + 1] - begins[key]; }

  std::vector<int32_t> begins;   // By key, into `members`, and one more for the end.
  std::vector<int32_t> members;  // Indexes of items.
};

}  // namespace cairn::ops

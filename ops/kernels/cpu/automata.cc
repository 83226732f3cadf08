#include "ops/kernels/automata.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "ops/kernels/parallel.h"
#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

using Edge = Automaton::Edge;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Gives each state to one sequence, and numbers it from 0 there.
class StateNumbers {
 public:
  explicit StateNumbers(const EdgeList& list) {
    const int32_t* const ends = list.start_end_states;
    int64_t top = 0;
    for (int64_t i = 0; i < 2 * list.batch; ++i) {
      Require(ends[i] >= 0, "start_end_states has the negative state ", ends[i]);
      top = std::max<int64_t>(top, ends[i]);
    }
    last_declared_ = top;
    for (int64_t i = 0; i < 2 * list.count; ++i) {
      Require(list.edges[i] >= 0, "edges[", i / list.count, ", ", i % list.count,
              "] is the negative state ", list.edges[i]);
      top = std::max<int64_t>(top, list.edges[i]);
    }
    if (top > 64 * (list.count + list.batch)) {  // Too sparse for a table by number.
      sorted_.assign(ends, ends + 2 * list.batch);
      sorted_.insert(sorted_.end(), list.edges, list.edges + 2 * list.count);
      std::ranges::sort(sorted_);
      top = std::ssize(sorted_);
    }
    states_.resize(top + 1);
  }

  struct State {
    int32_t sequence = -1;
    int32_t local = 0;
    bool entered = false;
    bool left = false;
  };

  State& Assign(int32_t number, int32_t sequence, Automaton& automaton, const char* argument) {
    State& state = Find(number);
    if (state.sequence < 0) state = {.sequence = sequence, .local = automaton.states++};
    Require(state.sequence == sequence, argument, " uses state ", number, " for sequence ",
            sequence, ", but it belongs to sequence ", state.sequence,
            "; number states through the batch");
    return state;
  }

  // In RETURNN, no state has a higher number than the last end state. A higher one is accepted if
  // paths can pass through it; otherwise it is far more likely a wrong number than a dead end.
  void RequireInRange(int32_t number) {
    Require(number <= last_declared_ || (Find(number).entered && Find(number).left),
            "edges names state ", number, ", but start_end_states only goes up to ",
            last_declared_);
  }

 private:
  State& Find(int32_t number) {
    if (sorted_.empty()) return states_[number];
    return states_[std::ranges::lower_bound(sorted_, number) - sorted_.begin()];
  }

  int32_t last_declared_;
  std::vector<int32_t> sorted_;
  std::vector<State> states_;
};

std::vector<char> Reachable(const Automaton& automaton, int32_t origin, int32_t Edge::* from,
                            int32_t Edge::* to) {
  const Grouping leaving(automaton.edges, from, automaton.states);
  std::vector<char> reached(automaton.states);
  std::vector<int32_t> pending = {origin};
  reached[origin] = true;
  while (!pending.empty()) {
    const int32_t state = pending.back();
    pending.pop_back();
    for (int32_t i = leaving.begins[state]; i < leaving.begins[state + 1]; ++i) {
      const int32_t next = automaton.edges[leaving.members[i]].*to;
      if (!reached[next]) pending.push_back(next);
      reached[next] = true;
    }
  }
  return reached;
}

// Drops useless edges, and turns each edge's class into an index of `classes`.
void Trim(Automaton& automaton) {
  const auto after_start = Reachable(automaton, automaton.start, &Edge::from, &Edge::to);
  const auto before_end = Reachable(automaton, automaton.end, &Edge::to, &Edge::from);
  std::erase_if(automaton.edges,
                [&](const Edge& edge) { return !after_start[edge.from] || !before_end[edge.to]; });
  std::unordered_map<int32_t, int32_t> emissions;
  for (Edge& edge : automaton.edges) {
    Require(edge.weight < kInfinity,
            "weights gives an edge infinite probability; to disable an edge use the other sign");
    const auto [emission, is_new] = emissions.try_emplace(edge.emission, emissions.size());
    if (is_new) automaton.classes.push_back(edge.emission);
    edge.emission = emission->second;
  }
}

}  // namespace

std::vector<Automaton> SplitAutomata(const EdgeList& list, int64_t classes, WeightSign sign) {
  Require(list.count < INT32_MAX, "edges has more than 2^31 edges; use a smaller batch");
  StateNumbers numbers(list);
  std::vector<Automaton> automata(list.batch);
  for (int32_t b = 0; b < list.batch; ++b) {
    const auto assign = [&](int64_t i) {
      return numbers.Assign(list.start_end_states[i], b, automata[b], "start_end_states").local;
    };
    automata[b].start = assign(b);
    automata[b].end = assign(list.batch + b);
    automata[b].edges.reserve(list.count / list.batch);
  }
  for (int64_t e = 0; e < list.count; ++e) {
    const int32_t label = list.edges[2 * list.count + e];
    const int32_t b = list.edges[3 * list.count + e];
    Require(label >= 0 && label < classes, "edges[2, ", e, "] is class ", label,
            " but am_scores has only the classes 0 to ", classes - 1);
    Require(b >= 0 && b < list.batch, "edges[3, ", e, "] is sequence ", b, " but the batch has ",
            list.batch);
    Require(!std::isnan(list.weights[e]), "weights[", e, "] is NaN");
    auto& from = numbers.Assign(list.edges[e], b, automata[b], "edges");
    auto& to = numbers.Assign(list.edges[list.count + e], b, automata[b], "edges");
    from.left = to.entered = true;
    const float weight = sign == WeightSign::kCosts ? -list.weights[e] : list.weights[e];
    if (weight > -kInfinity) automata[b].edges.push_back({from.local, to.local, label, weight});
  }
  for (int64_t i = 0; i < 2 * list.count; ++i) numbers.RequireInRange(list.edges[i]);
  ParallelFor(list.batch, 40 * list.count, [&](int64_t b) { Trim(automata[b]); });
  return automata;
}

}  // namespace cairn::ops

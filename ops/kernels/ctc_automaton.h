// The CTC topology as a general automaton, numbered as RETURNN numbers it.
#pragma once

#include <cstdint>

#include "ops/kernels/portable.h"
#include "ops/kernels/require.h"

namespace cairn::ops {

struct CtcAutomata {
  int64_t batch = 0;
  int64_t max_labels = 0;
  const int32_t* targets = nullptr;  // (batch, max_labels)
  const int32_t* lengths = nullptr;  // (batch)
  int32_t blank = 0;
  bool label_loop = true;

  constexpr int64_t states_each() const { return 2 * max_labels + 3; }
  constexpr int64_t edges_each() const { return 5 * max_labels + 5; }
  int64_t EdgeCount() const {
    Require(batch * edges_each() < INT32_MAX,
            "targets needs more than 2^31 edges; use a smaller batch");
    return batch * edges_each();
  }

  struct Edge {
    int64_t from;
    int64_t to;
    int32_t label;
  };

  // State 2j is the blank before label j, and 2j + 1 that label. After the last blank come a dead
  // end, which takes the edges that a sequence does not need, and the end state.
  constexpr Edge EdgeAt(int64_t b, int64_t slot) const {
    const int64_t n = lengths[b];
    const int64_t dead = 2 * n + 1;
    const int64_t end = 2 * n + 2;
    if (n == 0) return slot < 2 ? Edge{0, slot * end, blank} : Edge{dead, dead, blank};
    const int32_t* labels = targets + b * max_labels;
    const auto repeat = [&](int64_t j, int64_t to) {
      return Edge{2 * j + 1, label_loop ? to : dead, labels[j]};
    };
    const auto skip = [&](int64_t j, int64_t to) {
      const bool needs_blank = label_loop && labels[j] == labels[j + 1];
      return needs_blank ? Edge{2 * j + 1, dead, blank} : Edge{2 * j + 1, to, labels[j + 1]};
    };
    if (slot < 5 * (n - 1)) {
      const int64_t j = slot / 5;
      switch (slot % 5) {
        case 0:
          return {2 * j, 2 * j, blank};
        case 1:
          return {2 * j, 2 * j + 1, labels[j]};
        case 2:
          return repeat(j, 2 * j + 1);
        case 3:
          return {2 * j + 1, 2 * j + 2, blank};
        default:
          return skip(j, 2 * j + 3);
      }
    }
    const int64_t j = n - 1;
    switch (slot - 5 * j - (n >= 2)) {
      case -1:
        return skip(j - 1, end);
      case 0:
        return {2 * j, 2 * j, blank};
      case 1:
        return {2 * j, 2 * j + 1, labels[j]};
      case 2:
        return {2 * j, end, labels[j]};
      case 3:
        return repeat(j, 2 * j + 1);
      case 4:
        return {2 * j + 1, 2 * n, blank};
      case 5:
        return repeat(j, end);
      case 6:
        return {2 * j + 1, end, blank};
      case 7:
        return {2 * n, 2 * n, blank};
      case 8:
        return {2 * n, end, blank};
      default:
        return {dead, dead, blank};
    }
  }
};

// Writes edges (4, batch * edges_each()), their weights, and start_end_states (2, batch).
template <typename Device>
void WriteCtcAutomata(Device& device, const CtcAutomata& automata, int32_t* edges, float* weights,
                      int32_t* start_end_states) {
  const int64_t each = automata.edges_each();
  const int64_t total = automata.batch * each;
  const auto write = [=] CAIRN_PORTABLE(int64_t b, typename Device::Team team) {
    const int64_t first_state = b * automata.states_each();
    for (int64_t slot = team.rank(); slot < each; slot += team.size()) {
      const CtcAutomata::Edge edge = automata.EdgeAt(b, slot);
      const int64_t e = b * each + slot;
      edges[e] = first_state + edge.from;
      edges[total + e] = first_state + edge.to;
      edges[2 * total + e] = edge.label;
      edges[3 * total + e] = b;
      weights[e] = 0;
    }
    if (team.rank() != 0) return;
    start_end_states[b] = first_state;
    start_end_states[automata.batch + b] = first_state + 2 * automata.lengths[b] + 2;
  };
  device.ForRows(automata.batch, 10 * each, write);
}

}  // namespace cairn::ops

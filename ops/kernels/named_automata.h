// Automata by sequence tag. RETURNN asks a RASR process for them; here a function supplies them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/kernels/automata.h"

namespace cairn::ops {

// Starts in state 0 and ends in the last state.
struct NamedAutomaton {
  struct Edge {
    int32_t from;
    int32_t to;
    int32_t label;
  };

  int32_t states = 0;
  std::vector<Edge> edges;
  std::vector<float> costs;
};

using AutomatonProvider = std::function<NamedAutomaton(const std::string& tag)>;

// One automaton per tag, with costs multiplied by `scale`. A scale of 0 clears even infinite ones.
OwnedEdgeList BatchAutomata(const std::vector<std::string>& tags, const AutomatonProvider& provider,
                            float scale);

struct OpenFstOptions {
  // Whether arcs have one label or two. Only needed where the text leaves that open.
  std::optional<bool> acceptor;
  int32_t label_offset = 1;  // The label of class 0. OpenFst keeps 0 for epsilon.
};

// Reads what fstprint writes, by input labels. Throws std::invalid_argument naming the line.
NamedAutomaton ParseOpenFst(std::string_view text, const OpenFstOptions& options);

}  // namespace cairn::ops

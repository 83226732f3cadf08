// Reading automata in OpenFst's text format.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace cairn::ops {

// Starts in state 0 and ends in the last state.
struct ParsedAutomaton {
  struct Edge {
    int32_t from;
    int32_t to;
    int32_t label;
  };

  int32_t states = 0;
  std::vector<Edge> edges;
  std::vector<float> costs;
};

struct OpenFstOptions {
  // Whether arcs have one label or two. Only needed where the text leaves that open.
  std::optional<bool> acceptor;
  int32_t label_offset = 1;  // The label of class 0. OpenFst keeps 0 for epsilon.
};

// Reads what fstprint writes, by input labels. Throws std::invalid_argument naming the line.
ParsedAutomaton ParseOpenFst(std::string_view text, const OpenFstOptions& options);

}  // namespace cairn::ops

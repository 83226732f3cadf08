// Moves work out of loops, in which a runtime pays for each node again in each iteration.
#include <algorithm>
#include <unordered_set>

#include "worker/export/patterns/patterns.h"

namespace cairn::exporter {
namespace {

// A loop may have no iteration, and then nothing in it may make the run fail. So indexing,
// reshaping and the division of integers stay.
bool CannotFail(const Node& node) {
  if (node.op == "Div") return node.out()->dtype && IsFloat(node.out().dtype());
  return IsElementwise(node) || node.op == "Shape" || node.op == "Squeeze" ||
         node.op == "Unsqueeze" || node.op == "Transpose" || node.op == "Cast" ||
         node.op == "MatMul" || node.op == "Gemm";
}

}  // namespace

int HoistInvariants(Graph& graph) {
  int moved = 0;
  for (Node* node : std::exchange(graph.nodes, {})) {
    for (Graph* body : node->Subgraphs()) {
      moved += HoistInvariants(*body);
      if (node->verbatim || (node->op != "Loop" && node->op != "Scan")) continue;
      std::unordered_set<const Value*> inside(body->inputs.begin(), body->inputs.end());
      const auto is_inside = [&](const Value* it) { return inside.contains(it); };
      for (Node* step : std::exchange(body->nodes, {})) {
        const bool stays = step->verbatim || step->group != node->group || !CannotFail(*step) ||
                           std::ranges::any_of(step->inputs, is_inside);
        if (stays) inside.insert(step->outputs.begin(), step->outputs.end());
        (stays ? *body : graph).nodes.push_back(step);
        moved += !stays;
      }
    }
    graph.nodes.push_back(node);
  }
  return moved;
}

}  // namespace cairn::exporter

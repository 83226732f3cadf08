// Turns groups of nodes into calls of local functions.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "worker/export/conversion/passes.h"

namespace cairn::exporter {
namespace {

// The uses of values in a graph and its subgraphs.
struct Uses {
  std::unordered_set<const Value*> defined;
  std::unordered_map<const Value*, int> counts;
  std::vector<Value*> in_order;

  void Use(Value* value) {
    if (value != nullptr && counts[value]++ == 0) in_order.push_back(value);
  }

  void Visit(const Graph& graph) {
    defined.insert(graph.inputs.begin(), graph.inputs.end());
    for (const Node* node : graph.nodes) {
      for (Value* input : node->inputs) Use(input);
      for (const Graph* inner : node->Subgraphs()) Visit(*inner);
      defined.insert(node->outputs.begin(), node->outputs.end());
    }
    for (Value* output : graph.outputs) Use(output);
  }
};

// The group directly within `outer` that holds the node, if any.
const Group* GroupWithin(const Group* outer, const Node& node) {
  const Group* group = node.group;
  while (group != nullptr && group->parent != outer) group = group->parent;
  return group;
}

// Replaces each run of consecutive nodes that share a group within `outer` by a call, and then does
// the same inside that function. Its outputs are the values that are also used outside the run.
void Outline(Builder& builder, Graph& graph, const Group* outer, int64_t embed_below) {
  const std::vector<Node*> nodes = std::exchange(graph.nodes, {});
  for (auto start = nodes.begin(); start != nodes.end();) {
    const Group* group = GroupWithin(outer, **start);
    const auto end = std::find_if(start, nodes.end(),
                                  [&](Node* it) { return GroupWithin(outer, *it) != group; });
    Graph& body = *builder.NewGraph();
    body.nodes.assign(std::exchange(start, end), end);
    Uses inside;
    inside.Visit(body);
    for (const Node* node : body.nodes) {
      for (Value* output : node->outputs) {
        if (output->uses > inside.counts[output]) body.outputs.push_back(output);
      }
    }
    if (group == nullptr || body.outputs.empty()) {
      graph.nodes.insert(graph.nodes.end(), body.nodes.begin(), body.nodes.end());
      continue;
    }
    body.inputs = FunctionInputs(body, embed_below);
    Outline(builder, body, group, embed_below);
    graph.nodes.push_back(builder.NewNode({.op = group->name,
                                           .inputs = body.inputs,
                                           .outputs = body.outputs,
                                           .domain = group->domain,
                                           .function = &body}));
    builder.opsets.try_emplace(group->domain, 1);
  }
}

}  // namespace

std::vector<Value*> FunctionInputs(const Graph& body, int64_t embed_below) {
  Uses uses;
  uses.Visit(body);
  std::vector<Value*> inputs = body.inputs;
  for (Value* value : uses.in_order) {
    const bool embedded =
        value->data && (!value->is_weight || std::ssize(*value->data) < embed_below);
    if (!embedded && !uses.defined.contains(value)) inputs.push_back(value);
  }
  std::ranges::stable_partition(inputs, [](const Value* it) { return !it->data; });
  return inputs;
}

void OutlineFunctions(Builder& builder, int64_t embed_below) {
  CountUses(builder.main);
  Outline(builder, builder.main, nullptr, embed_below);
}

}  // namespace cairn::exporter

// What happens to a graph between conversion and writing.
#pragma once

#include <span>
#include <string_view>

#include "worker/export/export.h"
#include "worker/export/ops.h"

namespace cairn::exporter {

// Looks at a node of one output and at what feeds it. If it matches, it adds other nodes and
// returns what replaces that output; if not, it adds nothing and returns null.
struct Pattern {
  std::string_view name;
  Tensor (*rewrite)(const Node& node);
};

std::span<const Pattern> CleanUpPatterns();
std::span<const Pattern> FusionPatterns();

// For patterns: the node that makes `x`, if it is an `op` that may be rewritten with the current
// one.
const Node* MadeBy(Tensor x, std::string_view op);

std::vector<PassRecord> Optimize(Builder& builder, const PassOptions& options);

// Gives every graph outputs that are its own nodes' results, and names those of the main graph.
void NameOutputs(Builder& builder, const std::vector<std::string>& names,
                 const std::vector<std::map<int, std::string>>& axes);

// Replaces each group of nodes by a call. Weights of `embed_below` bytes or more are its arguments.
void OutlineFunctions(Builder& builder, int64_t embed_below);
// What `body` takes from outside as a function: computed values first, then such weights.
std::vector<Value*> FunctionInputs(const Graph& body, int64_t embed_below);

}  // namespace cairn::exporter

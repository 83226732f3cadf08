// What happens to a graph between conversion and writing.
#pragma once

#include "worker/export/export.h"
#include "worker/export/ops.h"

namespace cairn::exporter {

std::vector<PassRecord> Optimize(Builder& builder, const PassOptions& options);

// Gives every graph outputs and filters of its own, and names the outputs of the main graph.
void NameOutputs(Builder& builder, const std::vector<std::string>& names,
                 const std::vector<std::map<int, std::string>>& axes);

// Replaces each group of nodes by a call. Weights of `embed_below` bytes or more are its arguments.
void OutlineFunctions(Builder& builder, int64_t embed_below);
// What `body` takes from outside as a function: computed values first, then such weights.
std::vector<Value*> FunctionInputs(const Graph& body, int64_t embed_below);

}  // namespace cairn::exporter

// What happens to a graph between conversion and writing.
#pragma once

#include "worker/export/export.h"
#include "worker/export/ops.h"

namespace cairn::exporter {

std::vector<PassRecord> Optimize(Builder& builder, const PassOptions& options);

// Names the outputs of the main graph. It also gives each graph its own copy of any output that it
// does not compute itself, and of the constants that ONNX Runtime wants there, such as a
// convolution's filters.
void NameOutputs(Builder& builder, const std::vector<std::string>& names,
                 const std::vector<std::map<int, std::string>>& axes);

// Replaces each group of nodes by a call. Weights of `embed_below` bytes or more are its arguments.
void OutlineFunctions(Builder& builder, int64_t embed_below);
// What `body` takes from outside as a function: computed values first, then such weights.
std::vector<Value*> FunctionInputs(const Graph& body, int64_t embed_below);

}  // namespace cairn::exporter

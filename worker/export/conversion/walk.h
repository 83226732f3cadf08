// Walks a model graph and calls a converter for each node.
#pragma once

#include <functional>
#include <string>

#include "worker/export/export.h"
#include "worker/export/ops.h"

namespace cairn::exporter {

// Fills `builder.main`, which is empty. Its inputs are the program's, then any weights without
// data. Throws ConversionError and Stopped.
absl::Status ConvertGraph(const graph::Program& program, const Options& options, Builder& builder,
                          Report& report);

// What a name in an expression of sizes stands for.
struct SizeSource {
  Tensor tensor;  // Null if the name is not known.
  int axis = -1;  // If negative, the name stands for the tensor itself.
};
using SizeLookup = std::function<SizeSource(const std::string& name)>;

// Adds the nodes that compute an expression of sizes, and returns it as a scalar.
// worker/graph/size_expression.h says how the expression is written.
Tensor ComputeSize(Builder& builder, const std::string& expression, const SizeLookup& lookup);

}  // namespace cairn::exporter

// A graph with all that is needed to run or export it.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/graph/graph.h"

namespace cairn::graph {

using Bytes = std::shared_ptr<const std::string>;

struct Program {
  Graph graph;
  // For each of graph.weights, dense and row-major. Null for a weight without data (a fake tensor).
  std::vector<Bytes> weights;
  // What capture assumed of the inputs' sizes, as Python over the inputs' names, such as
  // "x.shape[1] % 2 == 0" (see size_expression.h). Outside them the graph may be wrong.
  std::vector<std::string> guards;
};

// Reads what torch.export.save wrote. Nothing in it is unpickled.
// - Inputs and outputs are the flattened tensors and symbolic numbers. Inputs that capture made
//   constant, and outputs that are None, are left out.
// - Tied weights become one weight with several names.
// - Recorded guards, ranges and sizes that inputs share become `guards`; assertions stay nodes.
//   Sizes 0 and 1, which capture excludes as a matter of course, are not guarded against.
absl::StatusOr<Program> ReadPt2(const std::filesystem::path& path);

// A graph of built-in layers, with its weights from a checkpoint. `inputs` describes graph.inputs:
// a name, a type, and a shape whose varying sizes are names such as "batch".
absl::StatusOr<Program> WithWeights(Graph graph, const std::vector<ValueInfo>& inputs,
                                    const formats::TensorFile& checkpoint);

// Replaces every weight that is in the state dict by the checkpoint's.
absl::Status LoadWeights(const formats::TensorFile& checkpoint, Program& program);

}  // namespace cairn::graph

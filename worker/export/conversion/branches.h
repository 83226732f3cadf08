// Joins the graphs of a module's branches into one, with If.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "worker/export/export.h"
#include "worker/export/ops.h"

namespace cairn::exporter {

// Each branch is converted and optimised alone, as the builder's main graph. The branches' equal
// weights become one only after that, since the passes do not fold a weight that has two uses.
class BranchJoiner {
 public:
  BranchJoiner(Builder& builder, const Options& options) : builder_(builder), options_(options) {}

  // Takes the main graph, which was made from `source`, and leaves it empty.
  void Take(const graph::Graph& source, const std::string& condition);
  // Makes the main graph that chooses among those taken.
  void Join(const std::vector<Requirement>& requirements);

 private:
  struct Taken {
    Graph* graph = nullptr;
    std::string condition;
    std::map<std::string, Dim> axes;  // What it has for each varying axis, by that axis's name.
  };

  void DeclareInputs(const graph::Graph& source);
  void ShareWeights(Graph& graph);
  void Share(Value*& value);
  // Adds the nodes that compute a condition from the sizes of the model's inputs.
  Tensor Test(const std::string& condition);
  Tensors Choose(std::span<const Taken> branches);
  Dim CommonSize(std::span<const Taken> branches, size_t output, int axis) const;

  Builder& builder_;
  const Options& options_;
  std::vector<Value*> inputs_;
  std::map<std::string, Tensor> inputs_by_name_;  // By the programs' names.
  std::vector<Taken> taken_;
  // For each of the branches' symbols, such as "s0", the user's names of the axes that it stands
  // for.
  std::map<std::string, std::set<std::string>> names_of_symbols_;
  std::unordered_map<std::string_view, std::vector<Value*>> weights_;  // By their bytes.
};

}  // namespace cairn::exporter

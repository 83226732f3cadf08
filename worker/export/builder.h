// Appends ONNX nodes to a graph. ops.h is the convenient way to call it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "worker/export/model.h"

namespace cairn::exporter {

// Thrown when a value is made whose name is in Options::stop_at.
struct Stopped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Owns every value, node and graph of one model. Use it from one thread.
class Builder : public std::enable_shared_from_this<Builder> {
 public:
  explicit Builder(int opset) : opsets{{"", opset}} {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  int opset() const { return opsets.at(""); }

  // The name gets a number if it is taken.
  Tensor NewValue(const std::string& name, std::optional<DType> dtype, std::optional<Shape> shape);
  // These four make constants, which need no node. That of Vector() is int64.
  Tensor Constant(DType dtype, const Ints& shape, graph::Bytes data,
                  const std::string& name = "constant");
  Tensor Numbers(DType dtype, const Ints& shape, const std::vector<Real>& elements);
  Tensor Scalar(DType dtype, Real number) { return Numbers(dtype, {}, {number}); }
  Tensor Vector(const Ints& elements);
  Dim UnknownDim() { return {-1, absl::StrCat("?", ++unknown_dims_)}; }

  // Appends the node, and infers the types of its results. Unless the node is verbatim, a small
  // result of constants is computed at once. If ONNX Runtime has no kernel for the operands' type,
  // they are cast to one that it has, and the results are cast back.
  std::vector<Tensor> Add(Node node, int outputs);

  // A real tensor in another type. It is `x` itself if that has the type already.
  Tensor Cast(Tensor x, DType dtype);
  // A graph of the nodes that `body` adds, with its results as outputs.
  Graph* Subgraph(const std::vector<Tensor>& inputs,
                  const std::function<std::vector<Tensor>()>& body);
  // Makes a run fail, with `message` in the error, unless the scalar `condition` is true.
  void Require(Tensor condition, const std::string& message);
  // A copy of `x` that a runtime can compute only after it has checked what Require() has asked of
  // the current graph so far.
  Tensor AfterChecks(Tensor x);
  // Ends the current graph.
  void SetOutputs(std::vector<Tensor> outputs);

  std::string UniqueName(const std::string& wanted);
  void Rename(Tensor tensor, const std::string& wanted);
  // Call this with each name that a value gets. It throws Stopped if the name is in `stop_at`.
  void Announce(const std::string& name) const;
  Tensor Find(const std::string& name);  // The newest of that name, or null.
  size_t value_count() const { return values_.size(); }

  Graph* NewGraph() { return &graphs_.emplace_back(); }
  Node* NewNode(Node node) { return &nodes_.emplace_back(std::move(node)); }
  const Group* NewGroup(Group group) { return &groups_.emplace_back(std::move(group)); }

  Graph main;
  std::map<std::string, int> opsets;              // By domain.
  std::map<std::string, std::string> axis_names;  // By a size's expression.
  std::map<std::string, std::string> metadata;
  std::set<std::string> stop_at;
  std::vector<std::string> requirements;  // The messages of Require().

  // New nodes are appended to `current` and belong to `group`. Their names start with `stem`.
  Graph* current = &main;
  const Group* group = nullptr;
  std::string stem = "value";

 private:
  Tensor AddOne(std::string op, std::vector<Value*> inputs);
  std::vector<Tensor> AddInType(Node node, int outputs, DType from, DType to);

  std::deque<Value> values_;
  std::deque<Node> nodes_;
  std::deque<Graph> graphs_;
  std::deque<Group> groups_;
  std::unordered_map<std::string, int> names_;
  // For each Require(), a value that is zero, or makes the run fail if the condition is false.
  std::map<const Graph*, std::vector<Tensor>> checks_;
  int unknown_dims_ = 0;
};

// Sets the types and shapes of the node's outputs as far as ONNX can tell them.
void InferTypes(Builder& builder, Node& node);

}  // namespace cairn::exporter

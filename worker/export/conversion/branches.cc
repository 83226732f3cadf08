#include "worker/export/conversion/branches.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "worker/export/conversion/walk.h"

namespace cairn::exporter {
namespace {

bool IsSymbol(const Dim& dim) {
  return dim.fixed < 0 && std::ranges::all_of(dim.expression, absl::ascii_isalnum);
}

}  // namespace

// Two axes may be equal in one branch and differ in another. So the model's own inputs do not take
// over a branch's symbols, and have only the names that the user gave.
void BranchJoiner::DeclareInputs(const graph::Graph& source) {
  for (size_t i = 0; i < source.inputs.size(); ++i) {
    Value& inner = *builder_.main.inputs[i];
    Shape shape = *inner.shape;
    for (const auto& [axis, name] : options_.input_axes.at(i)) {
      shape.at(axis) = {-1, "axis " + name};
      builder_.axis_names[shape[axis].expression] = name;
    }
    const Tensor input = builder_.NewValue(inner.name, inner.dtype, shape);
    std::swap(input->name, inner.name);
    if (i < options_.input_names.size()) input->name = options_.input_names[i];
    inputs_.push_back(input.value);
    inputs_by_name_[source.infos[source.inputs[i].id].name] = input;
  }
}

void BranchJoiner::Take(const graph::Graph& source, const std::string& condition) {
  if (taken_.empty()) DeclareInputs(source);
  Taken& taken = taken_.emplace_back(builder_.NewGraph(), condition);
  Graph& graph = *taken.graph = std::exchange(builder_.main, {});
  // A branch of an If takes no inputs, so each becomes a copy of the model's own input.
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    Value* const inner = graph.inputs[i];
    const Tensor outer = inputs_by_name_.at(source.infos[source.inputs.at(i).id].name);
    inner->producer = builder_.NewNode(
        {.op = "Identity", .inputs = {outer.value}, .outputs = {inner}, .verbatim = true});
    graph.nodes.insert(graph.nodes.begin(), inner->producer);
    for (int axis = 0; axis < outer.rank(); ++axis) {
      if (outer.dim(axis).fixed >= 0) continue;
      const std::string& name = outer.dim(axis).expression;
      const Dim& own = taken.axes[name] = inner->shape->at(axis);
      if (IsSymbol(own)) names_of_symbols_[own.expression].insert(builder_.axis_names[name]);
    }
  }
  graph.inputs.clear();
  ShareWeights(graph);
}

void BranchJoiner::ShareWeights(Graph& graph) {
  for (Node* node : graph.nodes) {
    for (Graph* inner : node->Subgraphs()) ShareWeights(*inner);
    for (Value*& input : node->inputs) Share(input);
  }
  for (Value*& output : graph.outputs) Share(output);
}

void BranchJoiner::Share(Value*& value) {
  if (value == nullptr || !value->data) return;
  std::vector<Value*>& alike = weights_[*value->data];
  const auto twin = std::ranges::find_if(alike, [&](const Value* it) {
    return it->dtype == value->dtype && it->shape == value->shape &&
           it->is_weight == value->is_weight;
  });
  if (twin == alike.end()) {
    alike.push_back(value);
    return;
  }
  value->data = (*twin)->data;  // This frees the copy, though a function may still mention it.
  value = *twin;
}

Tensor BranchJoiner::Test(const std::string& condition) {
  builder_.stem = "condition";
  return ComputeSize(builder_, condition, [&](const std::string& name) {
    return SizeSource{inputs_by_name_.contains(name) ? inputs_by_name_[name] : Tensor()};
  });
}

// The size of an output's axis, if the branches agree on it.
Dim BranchJoiner::CommonSize(std::span<const Taken> branches, size_t output, int axis) const {
  const auto in_all = [&](const auto& size_in) {
    return std::ranges::all_of(branches, [&](const Taken& it) {
      return it.graph->outputs[output]->shape->at(axis) == size_in(it);
    });
  };
  Dim size = branches[0].graph->outputs[output]->shape->at(axis);
  if (size.fixed >= 0 && in_all([&](const Taken&) { return size; })) return size;
  for (const auto& entry : branches[0].axes) {
    if (in_all([&](const Taken& it) { return it.axes.at(entry.first); })) return {-1, entry.first};
  }
  return builder_.UnknownDim();
}

// The choice is a balanced tree of Ifs and not a chain, since the time that ONNX Runtime needs to
// load a model doubles with each nested If.
Tensors BranchJoiner::Choose(std::span<const Taken> branches) {
  const auto graph_of = [&](std::span<const Taken> half) {
    return half.size() == 1 ? half[0].graph : builder_.Subgraph({}, [&] { return Choose(half); });
  };
  const std::span<const Taken> first = branches.first(branches.size() / 2);
  Tensor condition = Test(first[0].condition);
  for (const Taken& it : first.subspan(1)) condition = Or(condition, Test(it.condition));
  condition = builder_.AfterChecks(condition);
  Graph* const then = graph_of(first);
  Graph* const otherwise = graph_of(branches.subspan(first.size()));
  builder_.stem = "branch";
  Tensors results = Ops("If", {condition}, {{"then_branch", then}, {"else_branch", otherwise}},
                        static_cast<int>(then->outputs.size()));
  for (size_t i = 0; i < results.size(); ++i) {
    results[i]->dtype = then->outputs[i]->dtype;
    results[i]->shape.emplace();
    for (int axis = 0; axis < Tensor{then->outputs[i]}.rank(); ++axis) {
      results[i]->shape->push_back(CommonSize(branches, i, axis));
    }
  }
  return results;
}

void BranchJoiner::Join(const std::vector<Requirement>& requirements) {
  // A runtime takes axes of one name for equal, so a symbol gets a name only if it has no other.
  std::map<std::string, int> symbols_of_name;
  for (const auto& [symbol, names] : names_of_symbols_) {
    for (const std::string& name : names) ++symbols_of_name[name];
  }
  for (const auto& [symbol, names] : names_of_symbols_) {
    if (names.size() == 1 && symbols_of_name[*names.begin()] == 1) {
      builder_.axis_names[symbol] = *names.begin();
    }
  }
  builder_.group = nullptr;
  builder_.current = &builder_.main;
  builder_.main.inputs = inputs_;
  for (const Requirement& it : requirements) builder_.Require(Test(it.condition), it.message);
  builder_.SetOutputs(Choose(taken_));
}

}  // namespace cairn::exporter

#include "worker/export/model.h"

#include <functional>

#include "absl/strings/str_join.h"

namespace cairn::exporter {
namespace {

constexpr std::pair<DType, int> kOnnxTypes[] = {
    {DType::kFloat32, 1},  {DType::kUInt8, 2},     {DType::kInt8, 3}, {DType::kInt16, 5},
    {DType::kInt32, 6},    {DType::kInt64, 7},     {DType::kBool, 9}, {DType::kFloat16, 10},
    {DType::kFloat64, 11}, {DType::kBFloat16, 16},
};

enum class Mention { kDefinition, kUse, kShapeUse };

void ForEachMention(const Graph& graph, const std::function<void(Value&, Mention)>& visit) {
  for (Value* input : graph.inputs) visit(*input, Mention::kDefinition);
  for (const Node* node : graph.nodes) {
    for (Value* input : node->inputs) {
      if (input != nullptr) visit(*input, node->op == "Shape" ? Mention::kShapeUse : Mention::kUse);
    }
    for (const Graph* inner : node->Subgraphs()) ForEachMention(*inner, visit);
    for (Value* output : node->outputs) visit(*output, Mention::kDefinition);
  }
  for (Value* output : graph.outputs) visit(*output, Mention::kUse);
}

std::string Names(const std::vector<Value*>& values, bool with_types) {
  return absl::StrJoin(values, ", ", [&](std::string* out, const Value* value) {
    if (value == nullptr) return;
    *out += value->name;
    if (!with_types || !value->dtype || !value->shape) return;
    const auto size = [](std::string* text, const Dim& dim) {
      *text += dim.fixed >= 0 ? absl::StrCat(dim.fixed) : dim.expression;
    };
    absl::StrAppend(out, ": ", formats::InfoOf(*value->dtype).name, "[",
                    absl::StrJoin(*value->shape, ", ", size), "]");
  });
}

}  // namespace

int OnnxType(DType type) {
  for (const auto& [ours, theirs] : kOnnxTypes) {
    if (ours == type) return theirs;
  }
  Refuse("ONNX's operators do not take complex numbers");
}

std::optional<DType> FromOnnxType(int type) {
  for (const auto& [ours, theirs] : kOnnxTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

std::vector<Graph*> Node::Subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& attribute : attributes) {
    if (auto* const* inner = std::get_if<Graph*>(&attribute.content)) graphs.push_back(*inner);
  }
  return graphs;
}

bool IsRandom(const Node& node) { return node.op.starts_with("Random") || node.op == "Dropout"; }

int CountNodes(const Graph& graph) {
  int count = static_cast<int>(graph.nodes.size());
  for (const Node* node : graph.nodes) {
    for (const Graph* inner : node->Subgraphs()) count += CountNodes(*inner);
  }
  return count;
}

void CountUses(const Graph& graph) {
  ForEachMention(graph, [](Value& value, Mention) { value.uses = value.shape_uses = 0; });
  ForEachMention(graph, [](Value& value, Mention mention) {
    value.uses += mention != Mention::kDefinition;
    value.shape_uses += mention == Mention::kShapeUse;
  });
}

std::string ToText(const Graph& graph, int indent) {
  const std::string margin(indent, ' ');
  std::string text = absl::StrCat(margin, "inputs ", Names(graph.inputs, true), "\n");
  for (const Node* node : graph.nodes) {
    absl::StrAppend(&text, margin, Names(node->outputs, true), " = ", node->op, "(",
                    Names(node->inputs, false), ")\n");
    for (const Graph* inner : node->Subgraphs()) text += ToText(*inner, indent + 2);
  }
  return absl::StrCat(text, margin, "outputs ", Names(graph.outputs, false), "\n");
}

}  // namespace cairn::exporter

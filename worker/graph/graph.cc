#include "worker/graph/graph.h"

namespace cairn::graph {
namespace {

void AppendValuesIn(const Argument& argument, std::vector<Value>& values) {
  if (const auto* value = std::get_if<Value>(&argument.content)) values.push_back(*value);
  if (const auto* items = std::get_if<Argument::List>(&argument.content)) {
    for (const Argument& item : *items) AppendValuesIn(item, values);
  }
}

}  // namespace

std::vector<Value> Node::Inputs() const {
  std::vector<Value> values;
  for (const Argument& argument : arguments) AppendValuesIn(argument, values);
  for (const Keyword& keyword : keywords) AppendValuesIn(keyword.argument, values);
  return values;
}

}  // namespace cairn::graph

#include "worker/toolkit/train/export/wrapper.h"

#include <algorithm>

namespace cairn::train {

graph::ValueInfo Port(std::string name, formats::DType dtype, std::vector<graph::Size> shape) {
  return {std::move(name), graph::ValueInfo::Kind::kTensor, dtype, std::move(shape)};
}

Wrapper::Wrapper(graph::Program inner) : Builder(graph::Form::kPortable), inner_(std::move(inner)) {
  graph::Graph& own = graph() = std::exchange(inner_.graph, {});
  inner_.graph.nodes = std::exchange(own.nodes, {});
  inner_.graph.inputs = std::exchange(own.inputs, {});
  inner_.graph.outputs = std::exchange(own.outputs, {});
  for (const graph::Value input : inner_.graph.inputs) {
    inner_inputs_.push_back(own.infos.at(input.id));
    // The name may then go to an outer input, which the guards speak of.
    own.infos[input.id].name += "_inner";
  }
}

graph::Value Wrapper::AddInput(graph::ValueInfo info) {
  const graph::Value input = graph().inputs.emplace_back(graph().NewValue());
  graph().infos.resize(graph().value_count);
  graph().infos[input.id] = std::move(info);
  return input;
}

std::vector<graph::Value> Wrapper::CallInner(std::span<const graph::Value> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i)
    graph().nodes.push_back({"aten::alias", {arguments[i]}, {inner_.graph.inputs.at(i)}});
  std::ranges::move(inner_.graph.nodes, std::back_inserter(graph().nodes));
  return inner_.graph.outputs;
}

graph::Program Wrapper::Finish(std::vector<graph::Value> outputs) && {
  graph().outputs = std::move(outputs);
  graph().infos.resize(graph().value_count);
  inner_.graph = std::move(graph());
  return std::move(inner_);
}

}  // namespace cairn::train

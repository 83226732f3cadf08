#include "worker/graph/program.h"

#include "base/status.h"

namespace cairn::graph {

absl::StatusOr<Program> WithWeights(Graph graph, const std::vector<ValueInfo>& inputs,
                                    const formats::TensorFile& checkpoint) {
  if (inputs.size() != graph.inputs.size()) {
    return Invalid("the model has ", graph.inputs.size(), " inputs, not ", inputs.size());
  }
  graph.infos.resize(graph.value_count);
  for (size_t i = 0; i < inputs.size(); ++i) graph.infos[graph.inputs[i].id] = inputs[i];
  Program program{std::move(graph)};
  CAIRN_RETURN_IF_ERROR(LoadWeights(checkpoint, program));
  return program;
}

absl::Status LoadWeights(const formats::TensorFile& checkpoint, Program& program) {
  program.weights.resize(program.graph.weights.size());
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const Weight& weight = program.graph.weights[i];
    if (!weight.in_state_dict) continue;
    const auto& stored = checkpoint.weights();
    auto found = stored.find(weight.name);
    for (const std::string& name : weight.tied_names) {
      if (found == stored.end()) found = stored.find(name);
    }
    if (found == stored.end()) return Invalid("the checkpoint has no weight '", weight.name, "'");
    const formats::TensorType wanted{weight.dtype, weight.shape};
    if (const formats::TensorType& type = checkpoint.type(found->second); type != wanted) {
      return Invalid("the weight '", weight.name, "' is ", type.ToString(),
                     " in the checkpoint, but ", wanted.ToString(), " in the model");
    }
    CAIRN_ASSIGN_OR_RETURN(std::string bytes, checkpoint.Read(found->second));
    program.weights[i] = std::make_shared<const std::string>(std::move(bytes));
  }
  return absl::OkStatus();
}

}  // namespace cairn::graph

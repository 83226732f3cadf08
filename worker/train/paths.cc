#include "worker/train/paths.h"

#include <ATen/ops/tensor.h>

#include "worker/train/own_operators.h"

namespace cairn::train {

BatchAutomata::BatchAutomata(const Topology& topology, const data::Batch& batch) {
  const Automata automata = topology.Build({batch.targets.begin(), batch.targets.end()});
  edges = at::tensor(automata.edges).view({4, std::ssize(automata.log_weights)});
  log_weights = at::tensor(automata.log_weights);
  start_end_states = at::tensor(automata.start_end_states).view({2, -1});
}

std::vector<std::vector<int32_t>> BestPaths(const Topology& topology, const ModelOutput& scores,
                                            const data::Batch& batch) {
  const BatchAutomata automata(topology, batch);
  const Values found =
      CallOperator("cairn::fast_viterbi", "",
                   {scores.logits.transpose(0, 1), at::tensor(scores.lengths), automata.edges,
                    automata.log_weights, automata.start_end_states});
  const at::Tensor outputs = found[0].toTensor().t().to(at::kCPU, at::kInt).contiguous();
  std::vector<std::vector<int32_t>> paths(batch.size());
  for (int64_t row = 0; row < batch.size(); ++row) {
    if (scores.lengths[row] < topology.LeastFrames(batch.targets[row])) continue;
    const int32_t* first = outputs.const_data_ptr<int32_t>() + row * outputs.size(1);
    paths[row].assign(first, first + scores.lengths[row]);
  }
  return paths;
}

}  // namespace cairn::train

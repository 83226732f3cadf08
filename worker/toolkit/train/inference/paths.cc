#include "worker/toolkit/train/inference/paths.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "worker/toolkit/train/interpreter/kernel.h"

namespace cairn::train {
namespace {

// A batch's automata as the tensors that cairn's operators take. They stay on the host.
struct BatchAutomata {
  explicit BatchAutomata(std::span<const PathGraph> graphs) {
    const Automata automata = Automata::Of(graphs);
    edges = at::tensor(automata.edges).view({4, std::ssize(automata.log_weights)});
    log_weights = at::tensor(automata.log_weights);
    start_end_states = at::tensor(automata.start_end_states).view({2, -1});
  }

  at::Tensor edges;
  at::Tensor log_weights;
  at::Tensor start_end_states;
};

std::vector<PathGraph> GraphsOfTargets(const Topology& topology, const data::Batch& batch) {
  std::vector<PathGraph> graphs;
  graphs.reserve(batch.targets.size());
  for (const std::vector<int32_t>& labels : batch.targets)
    graphs.push_back(topology.GraphOf(labels));
  return graphs;
}

}  // namespace

std::vector<PathGraph> GraphsOf(const Topology& topology, const data::Vocabulary& vocabulary,
                                const data::Batch& batch) {
  if (vocabulary.lexicon() == nullptr) return GraphsOfTargets(topology, batch);
  std::vector<PathGraph> graphs;
  graphs.reserve(batch.transcripts.size());
  for (const std::string& transcript : batch.transcripts)
    graphs.push_back(topology.GraphOf(vocabulary.Pronounce(transcript)));
  return graphs;
}

at::Tensor CostOfAllPaths(const Topology& topology, const data::Vocabulary& vocabulary,
                          const data::Batch& batch, const at::Tensor& logits,
                          const at::Tensor& lengths) {
  const BatchAutomata automata(GraphsOf(topology, vocabulary, batch));
  const at::Tensor costs = logits.transpose(0, 1).log_softmax(2).neg();
  const at::Tensor is_real = at::arange(costs.size(0), lengths.options()).unsqueeze(1).lt(lengths);
  const Values sums = CallOperator("cairn::fast_baum_welch", "",
                                   {costs.detach(), automata.edges, automata.log_weights.neg(),
                                    automata.start_end_states, is_real});
  // The gradient of the cost of all paths is each output's share of those paths. `expected` has
  // that same gradient, so the result takes its value from the operator and its gradient from
  // `expected`.
  const at::Tensor expected = sums[0].toTensor().neg().exp().mul(costs).sum(at::IntArrayRef{0, 2});
  return sums[1].toTensor()[0].add(expected.sub(expected.detach()));
}

PathScores ScoresOfRow(const ModelOutput& scores, int64_t row) {
  const int64_t outputs = scores.logits.size(2);
  return {std::span(scores.logits[row].const_data_ptr<float>(), scores.lengths[row] * outputs),
          outputs};
}

bool FitsViterbiOperator(const ModelOutput& scores, std::span<const PathGraph> graphs) {
  constexpr int64_t kMostCells = 1 << 24;
  return std::ranges::all_of(graphs, [&](const PathGraph& graph) {
    return scores.logits.size(1) * std::ssize(graph.positions) <= kMostCells;
  });
}

std::vector<int32_t> OutputsAlong(const PathGraph& graph, std::span<const int32_t> positions) {
  std::vector<int32_t> outputs;
  outputs.reserve(positions.size());
  for (const int32_t position : positions) outputs.push_back(graph.positions[position].output);
  return outputs;
}

std::vector<std::vector<int32_t>> BestPaths(const Topology& topology, const ModelOutput& scores,
                                            const data::Batch& batch) {
  const std::vector<PathGraph> graphs = GraphsOfTargets(topology, batch);
  std::vector<std::vector<int32_t>> paths(batch.size());
  if (!FitsViterbiOperator(scores, graphs)) {
    const ModelOutput on_host{scores.logits.cpu().contiguous(), scores.lengths};
    for (int64_t row = 0; row < batch.size(); ++row) {
      const FoundPath found = FindBestPath(graphs[row], ScoresOfRow(on_host, row));
      paths[row] = OutputsAlong(graphs[row], found.positions);
    }
    return paths;
  }
  const BatchAutomata automata(graphs);
  const Values found =
      CallOperator("cairn::fast_viterbi", "",
                   {scores.logits.transpose(0, 1), at::tensor(scores.lengths), automata.edges,
                    automata.log_weights, automata.start_end_states});
  const at::Tensor outputs = found[0].toTensor().t().to(at::kCPU, at::kInt).contiguous();
  for (int64_t row = 0; row < batch.size(); ++row) {
    if (scores.lengths[row] < topology.LeastFrames(batch.targets[row])) continue;
    const int32_t* first = outputs.const_data_ptr<int32_t>() + row * outputs.size(1);
    paths[row].assign(first, first + scores.lengths[row]);
  }
  return paths;
}

}  // namespace cairn::train

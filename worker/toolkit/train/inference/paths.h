// Sums and best paths over a topology's automata.
#pragma once

#include "worker/toolkit/train/model/model.h"
#include "worker/toolkit/train/topologies/best_path.h"
#include "worker/toolkit/train/topologies/topology.h"

namespace cairn::train {

// The paths that spell each transcript of the batch, in all of its pronunciations.
std::vector<PathGraph> GraphsOf(const Topology& topology, const data::Vocabulary& vocabulary,
                                const data::Batch& batch);

// For each row, minus the logarithm of the sum of those paths' probabilities, with its gradient.
at::Tensor CostOfAllPaths(const Topology& topology, const data::Vocabulary& vocabulary,
                          const data::Batch& batch, const at::Tensor& logits,
                          const at::Tensor& lengths);

// One row of contiguous scores on the CPU.
PathScores ScoresOfRow(const ModelOutput& scores, int64_t row);

// The best path that spells each sequence's labels, as an output for each frame; empty if there is
// none. `scores` are logarithms.
std::vector<std::vector<int32_t>> BestPaths(const Topology& topology, const ModelOutput& scores,
                                            const data::Batch& batch);

// Whether BestPaths gives the batch to the operator fast_viterbi, which stores a score for every
// frame and position. Otherwise it uses FindBestPath, which may break a tie in another way.
bool FitsViterbiOperator(const ModelOutput& scores, std::span<const PathGraph> graphs);

std::vector<int32_t> OutputsAlong(const PathGraph& graph, std::span<const int32_t> positions);

}  // namespace cairn::train

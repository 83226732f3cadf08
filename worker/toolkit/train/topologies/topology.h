// The paths through a model's outputs that spell a sequence of labels, as automata.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "proto/params/parts/loss.h"
#include "worker/toolkit/train/topologies/path_graph.h"

namespace cairn::data {
struct WordVariants;
}  // namespace cairn::data

namespace cairn::train {

// A batch of automata in the layout of cairn's operators. Every edge consumes one frame.
struct Automata {
  std::vector<int32_t> edges;  // (4, edge): from, to, output, sequence.
  std::vector<float> log_weights;
  std::vector<int32_t> start_end_states;  // (2, sequence)

  static Automata Of(std::span<const PathGraph> graphs);
};

// A path stays in each state of each label for one frame or more, and may pause between labels.
class Topology {
 public:
  static Topology Ctc(int32_t blank);
  // `loss` is the `train` kind's, of the type full_sum.
  static Topology Hmm(const params::FullSumLoss& loss, int64_t label_count);

  int32_t filler() const { return filler_; }
  std::vector<std::string> OutputNames(const std::vector<std::string>& labels) const;
  // The length of the shortest path, or INT64_MAX if there is none at any length.
  int64_t LeastFrames(std::span<const int32_t> labels) const;
  // The paths that spell these labels. Each label is a unit of the graph.
  PathGraph GraphOf(std::span<const int32_t> labels) const;
  // The paths of all pronunciations. Each word is a unit, and one without any is passed over. An
  // HMM is never silent within a word.
  PathGraph GraphOf(std::span<const data::WordVariants> words) const;

 private:
  Topology() = default;

  // The filler is CTC's blank or an HMM's silence. It is the last output, unless it is a label.
  bool is_ctc_ = false;
  bool filler_at_edges_ = true;
  bool filler_between_ = true;
  int32_t states_per_label_ = 1;
  int32_t filler_ = 0;
  float loop_weight_ = 0;
  float forward_weight_ = 0;
};

}  // namespace cairn::train

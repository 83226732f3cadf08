// The paths through a model's outputs that spell a sequence of labels, as automata.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "proto/params/loss.h"

namespace cairn::train {

// A batch of automata in the layout of cairn's operators. Every edge consumes one frame.
struct Automata {
  std::vector<int32_t> edges;  // (4, edge): from, to, output, sequence.
  std::vector<float> log_weights;
  std::vector<int32_t> start_end_states;  // (2, sequence)
};

// A path stays at each position of a chain for one frame or more, and may pass over optional ones.
class Topology {
 public:
  static Topology Ctc(int32_t blank);
  // `loss` is the `train` kind's, of the type full_sum.
  static Topology Hmm(const params::FullSumLoss& loss, int64_t label_count);

  int32_t filler() const { return filler_; }
  std::vector<std::string> OutputNames(const std::vector<std::string>& labels) const;
  // The length of the shortest path, or INT64_MAX if there is none at any length.
  int64_t LeastFrames(std::span<const int32_t> labels) const;
  Automata Build(const std::vector<std::span<const int32_t>>& sequences) const;

 private:
  struct Position {
    int32_t output;
    bool optional;
  };

  Topology() = default;
  std::vector<Position> Chain(std::span<const int32_t> labels) const;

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

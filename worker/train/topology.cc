#include "worker/train/topology.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace cairn::train {

Topology Topology::Ctc(int32_t blank) {
  Topology ctc;
  ctc.is_ctc_ = true;
  ctc.filler_ = blank;
  return ctc;
}

Topology Topology::Hmm(const params::FullSumLoss& loss, int64_t label_count) {
  using Silence = params::FullSumLoss::Silence;
  Topology hmm;
  hmm.filler_at_edges_ = loss.silence != Silence::kNone;
  hmm.filler_between_ = loss.silence == Silence::kBetween;
  hmm.states_per_label_ = loss.states_per_label;
  hmm.loop_weight_ = std::log(loss.loop_probability);
  hmm.forward_weight_ = std::log1p(-loss.loop_probability);
  hmm.filler_ = label_count * hmm.states_per_label_;
  return hmm;
}

std::vector<std::string> Topology::OutputNames(const std::vector<std::string>& labels) const {
  std::vector<std::string> names;
  for (const std::string& label : labels) {
    for (int state = 0; state < states_per_label_; ++state) {
      names.push_back(states_per_label_ == 1 ? label : label + "." + std::to_string(state));
    }
  }
  if (filler_at_edges_ && filler_ == std::ssize(names))
    names.emplace_back(is_ctc_ ? "<blank>" : "<silence>");
  return names;
}

std::vector<Topology::Position> Topology::Chain(std::span<const int32_t> labels) const {
  std::vector<Position> chain;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (i == 0 ? filler_at_edges_ : filler_between_) {
      // CTC could not tell two equal labels from one without a blank between them.
      chain.push_back({filler_, !(is_ctc_ && i > 0 && labels[i] == labels[i - 1])});
    }
    for (int state = 0; state < states_per_label_; ++state) {
      chain.push_back({labels[i] * states_per_label_ + state, false});
    }
  }
  if (filler_at_edges_) chain.push_back({filler_, !labels.empty()});
  return chain;
}

int64_t Topology::LeastFrames(std::span<const int32_t> labels) const {
  const std::vector<Position> chain = Chain(labels);
  return chain.empty() ? INT64_MAX : std::ranges::count(chain, false, &Position::optional);
}

Automata Topology::Build(const std::vector<std::span<const int32_t>>& sequences) const {
  Automata automata{.start_end_states = std::vector<int32_t>(2 * sequences.size())};
  std::array<std::vector<int32_t>, 4> rows;
  int32_t start = 0;
  for (int32_t sequence = 0; sequence < std::ssize(sequences); ++sequence) {
    // After the start comes a state for each position, then the end.
    const std::vector<Position> chain = Chain(sequences[sequence]);
    const int32_t count = std::ssize(chain), end = start + count + 1;
    const int32_t first_final = !chain.empty() && chain.back().optional ? count - 2 : count - 1;
    const auto connect = [&](int32_t from, int32_t to) {
      const float weight = from < 0 ? 0 : from == to ? loop_weight_ : forward_weight_;
      for (const int32_t target : {start + 1 + to, end}) {
        if (target == end && to < first_final) continue;
        const std::array edge = {start + 1 + from, target, chain[to].output, sequence};
        for (size_t row = 0; row < rows.size(); ++row) rows[row].push_back(edge[row]);
        automata.log_weights.push_back(weight);
      }
    };
    for (int32_t position = 0; position < count; ++position) {
      connect(position, position);
      connect(position - 1, position);
      if (position > 0 && chain[position - 1].optional) connect(position - 2, position);
    }
    automata.start_end_states[sequence] = start;
    automata.start_end_states[sequences.size() + sequence] = end;
    start = end + 1;
  }
  for (const auto& row : rows) automata.edges.insert(automata.edges.end(), row.begin(), row.end());
  return automata;
}

}  // namespace cairn::train

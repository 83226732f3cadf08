#include "worker/toolkit/train/topologies/topology.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <utility>

#include "worker/toolkit/data/labels/vocabulary.h"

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

int64_t Topology::LeastFrames(std::span<const int32_t> labels) const {
  if (labels.empty()) return filler_at_edges_ ? 1 : INT64_MAX;
  int64_t frames = std::ssize(labels) * states_per_label_;
  for (size_t i = 1; is_ctc_ && i < labels.size(); ++i) frames += labels[i] == labels[i - 1];
  return frames;
}

PathGraph Topology::GraphOf(std::span<const int32_t> labels) const {
  std::vector<data::WordVariants> units;
  units.reserve(labels.size());
  for (const int32_t label : labels) units.push_back({.variants = {{.labels = {label}}}});
  return GraphOf(units);
}

PathGraph Topology::GraphOf(std::span<const data::WordVariants> words) const {
  constexpr int32_t kStart = -1;
  using Positions = std::vector<int32_t>;
  PathGraph graph{.loop_weight = loop_weight_};
  const auto add = [&](int32_t output, int32_t unit, const Positions& sources, float weight) {
    const auto own = static_cast<int32_t>(graph.positions.size());
    graph.positions.push_back({.output = output, .unit = unit});
    // CTC could not tell two equal labels from one without a blank between them.
    for (const int32_t source : sources) {
      if (source == kStart) {
        graph.positions[own].start_weight = weight;
      } else if (!is_ctc_ || graph.positions[source].output != output) {
        graph.steps.push_back({source, own, forward_weight_ + weight});
      }
    }
    return own;
  };
  const auto allow_filler = [&](Positions& ends) {
    ends.push_back(add(filler_, PathGraph::kFiller, ends, 0));
  };
  Positions ends = {kStart};  // Of the words so far.
  for (int32_t unit = 0; unit < std::ssize(words); ++unit) {
    if (words[unit].variants.empty()) continue;
    if (graph.positions.empty() ? filler_at_edges_ : filler_between_) allow_filler(ends);
    const Positions before = std::exchange(ends, {});
    for (const auto& [labels, log_probability] : words[unit].variants) {
      Positions last = before;
      for (size_t i = 0; i < labels.size() * states_per_label_; ++i) {
        if (is_ctc_ && i > 0) allow_filler(last);
        const auto state = static_cast<int32_t>(i % states_per_label_);
        last = {add(labels[i / states_per_label_] * states_per_label_ + state, unit, last,
                    i == 0 ? log_probability : 0)};
      }
      ends.push_back(last[0]);
    }
    graph.usual_states += std::ssize(words[unit].variants[0].labels) * states_per_label_;
  }
  if (filler_at_edges_) allow_filler(ends);
  std::erase(ends, kStart);
  for (const int32_t end : ends) graph.positions[end].is_final = true;
  return graph;
}

Automata Automata::Of(std::span<const PathGraph> graphs) {
  Automata automata{.start_end_states = std::vector<int32_t>(2 * graphs.size())};
  std::array<std::vector<int32_t>, 4> rows;
  int32_t start = 0;
  for (int32_t sequence = 0; sequence < std::ssize(graphs); ++sequence) {
    const PathGraph& graph = graphs[sequence];
    const int32_t count = std::ssize(graph.positions), end = start + count + 1;
    const auto connect = [&](int32_t from, int32_t to, float weight) {
      for (const int32_t target : {start + 1 + to, end}) {
        if (target == end && !graph.positions[to].is_final) continue;
        const std::array edge = {start + 1 + from, target, graph.positions[to].output, sequence};
        for (size_t row = 0; row < rows.size(); ++row) rows[row].push_back(edge[row]);
        automata.log_weights.push_back(weight);
      }
    };
    // The order of the edges decides ties between paths, and also how the sums are rounded.
    auto step = graph.steps.begin();
    for (int32_t position = 0; position < count; ++position) {
      connect(position, position, graph.loop_weight);
      const auto first = step;
      while (step != graph.steps.end() && step->to == position) ++step;
      for (const PathGraph::Step& it : std::span(first, step) | std::views::reverse)
        connect(it.from, position, it.weight);
      if (const float weight = graph.positions[position].start_weight; std::isfinite(weight))
        connect(-1, position, weight);
    }
    automata.start_end_states[sequence] = start;
    automata.start_end_states[graphs.size() + sequence] = end;
    start = end + 1;
  }
  for (const auto& row : rows) automata.edges.insert(automata.edges.end(), row.begin(), row.end());
  return automata;
}

}  // namespace cairn::train

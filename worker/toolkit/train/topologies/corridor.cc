// The forward pass keeps the scores of only a few frames. The way back computes the stretch between
// two of them again, which is cheap: once its last position is known, only the narrow wedge of
// positions that lead there matters.
#include "worker/toolkit/train/topologies/corridor.h"

#include <algorithm>
#include <numeric>

namespace cairn::train {
namespace {

// Sums over an hour need doubles.
constexpr double kNoPath = -std::numeric_limits<double>::infinity();
constexpr int64_t kStretches = 64;

struct PositionRange {
  int32_t begin = 0;
  int32_t end = 0;
};

// The score of the best path to each of some positions, in one frame.
struct Column {
  int32_t begin = 0;
  std::vector<double> scores;

  double at(int32_t position) const {
    const int32_t offset = position - begin;
    return offset >= 0 && offset < std::ssize(scores) ? scores[offset] : kNoPath;
  }
};

// A column with room for all positions, and two before them, so that reading needs no checks.
class WideColumn {
 public:
  explicit WideColumn(size_t positions) : scores_(positions + kFront, kNoPath) {}

  const double* data() const { return scores_.data() + kFront; }
  Column Narrow() const { return {range_.begin, {data() + range_.begin, data() + range_.end}}; }

  // The caller fills the range.
  double* MoveTo(PositionRange range) {
    double* scores = scores_.data() + kFront;
    const auto within_old = [&](int32_t it) { return std::clamp(it, range_.begin, range_.end); };
    std::fill(scores + range_.begin, scores + within_old(range.begin), kNoPath);
    std::fill(scores + within_old(range.end), scores + range_.end, kNoPath);
    range_ = range;
    return scores;
  }

 private:
  static constexpr size_t kFront = 2;

  std::vector<double> scores_;
  PositionRange range_;
};

class CorridorSearch {
 public:
  CorridorSearch(const PathGraph& graph, const PathScores& scores, const Corridor& corridor,
                 int64_t stored_cells)
      : graph_(graph),
        scores_(scores),
        corridor_(corridor),
        stored_cells_(stored_cells),
        count_(static_cast<int32_t>(graph.positions.size())),
        from_previous_(count_, PathGraph::kImpossible),
        from_second_previous_(count_, PathGraph::kImpossible),
        lowest_source_(count_),
        current_(count_),
        next_(count_),
        path_(scores.frames()) {
    for (const PathGraph::Position& position : graph.positions) outputs_.push_back(position.output);
    std::iota(lowest_source_.begin(), lowest_source_.end(), 0);
    for (const PathGraph::Step& step : graph.steps) {
      lowest_source_[step.to] = std::min(lowest_source_[step.to], step.from);
      if (step.to - step.from > 2) {
        long_steps_.push_back(step);
      } else {
        (step.to - step.from == 1 ? from_previous_ : from_second_previous_)[step.to] = step.weight;
      }
    }
    for (int32_t i = count_ - 1; i > 0; --i)
      lowest_source_[i - 1] = std::min(lowest_source_[i - 1], lowest_source_[i]);
  }

  std::vector<int32_t> Run() && {
    std::vector<PositionRange> ranges(path_.size());
    for (int64_t frame = 0; frame < std::ssize(ranges); ++frame) ranges[frame] = Allowed(frame);
    Column start{ranges[0].begin};
    for (int32_t i = ranges[0].begin; i < ranges[0].end; ++i)
      start.scores.push_back(double{graph_.positions[i].start_weight} + scores_.at(0)[outputs_[i]]);
    const int64_t stride = (std::ssize(ranges) + kStretches - 1) / kStretches;
    const std::vector<Column> kept = Forward(0, start, ranges, stride);
    double best = kNoPath;
    for (int32_t i = 0; i < count_; ++i) {
      if (!graph_.positions[i].is_final || current_.data()[i] <= best) continue;
      best = current_.data()[i];
      path_.back() = i;
    }
    if (best == kNoPath) return {};
    TraceStretches(0, std::ssize(path_) - 1, kept, stride);
    return std::move(path_);
  }

 private:
  PositionRange Allowed(int64_t frame) const {
    const int64_t middle = corridor_.middle[frame];
    return {static_cast<int32_t>(std::max<int64_t>(middle - corridor_.reach, 0)),
            static_cast<int32_t>(std::min<int64_t>(middle + corridor_.reach + 1, count_))};
  }

  void Advance(int64_t frame, PositionRange range) {
    const double* __restrict before = current_.data();
    double* __restrict after = next_.MoveTo(range);
    const float* emitted = scores_.at(frame).data();
    const float *one = from_previous_.data(), *two = from_second_previous_.data();
    const int32_t* outputs = outputs_.data();
    const double loop = graph_.loop_weight;
    for (int64_t i = range.begin; i < range.end; ++i) {
      const double staying = before[i] + loop, stepping = before[i - 1] + one[i];
      const double skipping = before[i - 2] + two[i];
      const double better = staying > stepping ? staying : stepping;
      after[i] = (better > skipping ? better : skipping) + emitted[outputs[i]];
    }
    for (const auto& [from, to, weight] : StepsInto(long_steps_, range))
      after[to] = std::max(after[to], before[from] + weight + emitted[outputs[to]]);
    std::swap(current_, next_);
  }

  static std::span<const PathGraph::Step> StepsInto(std::span<const PathGraph::Step> steps,
                                                    PositionRange range) {
    return {std::ranges::lower_bound(steps, range.begin, {}, &PathGraph::Step::to),
            std::ranges::lower_bound(steps, range.end, {}, &PathGraph::Step::to)};
  }

  // `start` is the column of the frame `first`, with which `ranges` begin too. Returns that of
  // every `stride`th frame, and leaves the last in current_.
  std::vector<Column> Forward(int64_t first, const Column& start,
                              std::span<const PositionRange> ranges, int64_t stride) {
    double* scores = current_.MoveTo(ranges[0]);
    for (int32_t i = ranges[0].begin; i < ranges[0].end; ++i) scores[i] = start.at(i);
    std::vector<Column> kept;
    for (int64_t i = 0; i < std::ssize(ranges); ++i) {
      if (i > 0) Advance(first + i, ranges[i]);
      if (i % stride == 0) kept.push_back(current_.Narrow());
    }
    return kept;
  }

  int32_t BestSource(const Column& before, int32_t position) const {
    int32_t source = position;
    double best = before.at(position) + graph_.loop_weight;
    for (const auto& [from, to, weight] : StepsInto(graph_.steps, {position, position + 1})) {
      if (before.at(from) + weight <= best) continue;
      best = before.at(from) + weight;
      source = from;
    }
    return source;
  }

  // This and Trace fill in the path from the frame `first` on, given its position in the frame
  // `last`.
  void TraceStretches(int64_t first, int64_t last, const std::vector<Column>& kept,
                      int64_t stride) {
    for (int64_t i = std::ssize(kept) - 1; i >= 0; --i) {
      const int64_t begin = first + i * stride, end = std::min(begin + stride, last);
      if (end == begin + 1) path_[begin] = BestSource(kept[i], path_[end]);
      if (end > begin + 1) Trace(begin, end, kept[i]);
    }
  }

  void Trace(int64_t first, int64_t last, const Column& start) {
    std::vector<PositionRange> wedge(last - first + 1);
    int64_t cells = 0;
    int32_t lowest = path_[last];
    for (int64_t frame = last; frame >= first; --frame, lowest = lowest_source_[lowest]) {
      const PositionRange allowed = Allowed(frame);
      wedge[frame - first] = {std::max(allowed.begin, lowest),
                              std::min(allowed.end, path_[last] + 1)};
      cells += wedge[frame - first].end - wedge[frame - first].begin;
    }
    const int64_t stride =
        cells <= stored_cells_ ? 1 : (last - first + kStretches - 1) / kStretches;
    TraceStretches(first, last, Forward(first, start, wedge, stride), stride);
  }

  const PathGraph& graph_;
  const PathScores& scores_;
  const Corridor& corridor_;
  const int64_t stored_cells_;
  const int32_t count_;
  // By position. Nearly all steps are short, and so fit a loop that the compiler vectorises.
  std::vector<int32_t> outputs_;
  std::vector<float> from_previous_;
  std::vector<float> from_second_previous_;
  std::vector<int32_t> lowest_source_;  // Of this position and all later ones.
  std::vector<PathGraph::Step> long_steps_;
  WideColumn current_;
  WideColumn next_;
  std::vector<int32_t> path_;
};

}  // namespace

std::vector<int32_t> BestPathWithin(const PathGraph& graph, const PathScores& scores,
                                    const Corridor& corridor, int64_t stored_cells) {
  if (graph.positions.empty() || scores.frames() == 0) return {};
  return CorridorSearch(graph, scores, corridor, stored_cells).Run();
}

}  // namespace cairn::train

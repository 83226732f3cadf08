// Baum-Welch and Viterbi on the CPU: one sequence per thread, one edge per lane.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/kernels/automata.h"
#include "ops/kernels/cpu/buffer.h"
#include "ops/kernels/cpu/edge_table.h"
#include "ops/kernels/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/automata_paths.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
// clang-format off
#include <hwy/highway.h>
#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

#include "ops/kernels/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {
namespace {

using Edge = Automaton::Edge;
using Lookup = EdgeTable::Lookup;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
// How far a narrow lookup may read beyond an array.
constexpr int64_t kSlack = 2 * kLanes;

// A Lookup's arrays, where the compiler can keep them in registers across stores.
struct Reader {
  explicit Reader(const Lookup& lookup)
      : indexes(lookup.indexes.data()),
        patterns(lookup.patterns.data()),
        bases(lookup.bases.data()) {}

  // `value` holds the previous slot's result.
  HWY_INLINE void Read(int64_t slot, const float* array, Vector& value) const {
    if (patterns[slot] == Lookup::kAsPreviousSlot) return;
    const auto lanes = hn::LoadU(Ints(), indexes + slot * kLanes);
    if (patterns[slot] == Lookup::kScattered) {
      value = hn::GatherIndex(Floats(), array, lanes);
      return;
    }
    const float* window = array + bases[slot];
    value = hn::TwoTablesLookupLanes(Floats(), Load(window), Load(window + kLanes),
                                     hn::IndicesFromVec(Floats(), lanes));
  }
  HWY_INLINE void Read(int64_t slot, const WideArray& array, Wide& value) const {
    Read(slot, array.mantissas, value.mantissa);
    Read(slot, array.exponents, value.exponent);
  }

  const int32_t* indexes;
  const Lookup::Pattern* patterns;
  const int32_t* bases;
};

// The scores of an automaton's classes, frame after frame.
class Emissions {
 public:
  Emissions(const FrameScores& scores, int64_t b, const Automaton& automaton)
      : scores_(scores),
        b_(b),
        classes_(automaton.classes),
        size_(RoundUp(std::ssize(classes_), kLanes)),
        rows_(2 * (size_ + kSlack)) {
    for (const int32_t label : classes_) lines_.push_back(label / 16 * 16);
    std::ranges::sort(lines_);
    lines_.erase(std::unique(lines_.begin(), lines_.end()), lines_.end());
    if (scores.lengths[b] > 0) Gather(0);
  }

  int64_t size() const { return size_; }

  // For t = 0, 1, ... in turn. Works a frame ahead, because a vector load would have to wait for
  // the scalar stores.
  const float* At(int64_t t) {
    Gather(t + 1);
    return Row(t);
  }

 private:
  float* Row(int64_t t) { return &rows_[(t & 1) * (size_ + kSlack)]; }

  void Gather(int64_t t) {
    const int64_t last = scores_.lengths[b_] - 1;
    const float* upcoming = scores_.Row(std::min(t + 1, last), b_);
    for (const int32_t line : lines_) hwy::Prefetch(upcoming + line);
    const float* row = scores_.Row(std::min(t, last), b_);
    float* to = Row(t);
    for (const int32_t label : classes_) *to++ = row[label];
  }

  const FrameScores& scores_;
  const int64_t b_;
  const std::vector<int32_t>& classes_;
  const int64_t size_;
  std::vector<float> rows_;
  std::vector<int32_t> lines_;
};

// For each row of a table, the sum over its edges of weight * first[...] * second[...].
class EdgeSums {
 public:
  EdgeSums(const EdgeTable& table, Lookup first, Lookup second)
      : table_(table),
        first_(std::move(first)),
        second_(std::move(second)),
        memory_(2 * std::ssize(table.weights())),
        weights_(memory_.data(), std::ssize(table.weights())) {
    for (int64_t i = 0; i < std::ssize(table.weights()); i += kLanes) {
      weights_.Put(i, WideExp(Load(&table.weights()[i])));
    }
  }

  void Compute(WideArray first, WideArray second, WideArray sums) const {
    const Reader first_reader(first_);
    const Reader second_reader(second_);
    const WideArray weights = weights_;
    // Long rows fill only some lanes of the last vector.
    if (table_.size() > 0) sums.Put(table_.size() - kLanes, WideZero());
    for (const EdgeTable::Slice slice : table_.slices()) {
      Wide sum = WideZero();
      Wide a = sum;
      Wide b = sum;
      for (int64_t slot = slice.first_slot; slot < slice.end_slot; ++slot) {
        first_reader.Read(slot, first, a);
        second_reader.Read(slot, second, b);
        sum = Plus(sum, Times(Times(a, b), weights.At(slot * kLanes)));
      }
      if (!slice.one_row) {
        sums.Put(slice.position, Normalized(sum));
        continue;
      }
      const Vector top = hn::MaxOfLanes(Floats(), sum.exponent);
      sum = Normalized(
          {hn::SumOfLanes(Floats(), sum.mantissa * PowerOfTwo(sum.exponent - top)), top});
      sums.mantissas[slice.position] = hn::GetLane(sum.mantissa);
      sums.exponents[slice.position] = hn::GetLane(sum.exponent);
    }
  }

 private:
  const EdgeTable& table_;
  const Lookup first_;
  const Lookup second_;
  const Buffer<float> memory_;
  const WideArray weights_;
};

// A WideArray per frame.
class WideRows {
 public:
  WideRows(int64_t rows, int64_t size) : size_(size), memory_(2 * rows * size + kSlack) {}
  WideArray operator[](int64_t row) const { return {&memory_[2 * row * size_], size_}; }

 private:
  int64_t size_;
  Buffer<float> memory_;
};

void FillSequence(const FrameScores& costs, int64_t b, int64_t begin, int64_t end, float value,
                  float* fwdbwd) {
  for (int64_t t = begin; t < end; ++t) {
    float* row = fwdbwd + (t * costs.batch + b) * costs.classes;
    for (int64_t v = 0; v < costs.classes; v += kLanes)
      Store(Splat(value), row + v, costs.classes - v);
  }
}

// Returns the cost of all paths, and writes the sequence's frames of fwdbwd if that is finite.
float SumPaths(const FrameScores& costs, int64_t b, const Automaton& automaton, float* fwdbwd) {
  const int64_t frames = costs.lengths[b];
  const int32_t classes = std::ssize(automaton.classes);
  const EdgeTable by_to(automaton, &Edge::to, automaton.states, kLanes);
  Emissions gathered(costs, b, automaton);
  const WideRows emissions(frames, gathered.size());
  const WideRows alphas(frames + 1, by_to.size());
  alphas[0].Clear(by_to.size());
  alphas[0].SetOne(by_to.positions()[automaton.start]);
  const EdgeSums forward(by_to, by_to.LookupOf(&Edge::from, by_to.positions()),
                         by_to.LookupOf(&Edge::emission));
  for (int64_t t = 0; t < frames; ++t) {
    const float* row = gathered.At(t);
    for (int64_t j = 0; j < gathered.size(); j += kLanes) {
      const Vector score = hn::Neg(Load(row + j));
      if (!hn::AllTrue(Floats(), score < Splat(kInfinity))) return kNan;
      emissions[t].Put(j, WideExp(score));
    }
    forward.Compute(alphas[t], emissions[t], alphas[t + 1]);
  }
  const float mantissa = alphas[frames].mantissas[by_to.positions()[automaton.end]];
  const float exponent = alphas[frames].exponents[by_to.positions()[automaton.end]];
  if (IsZeroExponent(exponent)) return kInfinity;

  const EdgeTable by_from(automaton, &Edge::from, automaton.states, kLanes);
  const EdgeTable by_class(automaton, &Edge::emission, classes, kLanes);
  const EdgeSums backward(by_from, by_from.LookupOf(&Edge::to, by_from.positions()),
                          by_from.LookupOf(&Edge::emission));
  const EdgeSums through(by_class, by_class.LookupOf(&Edge::from, by_to.positions()),
                         by_class.LookupOf(&Edge::to, by_from.positions()));
  const WideRows betas(2, by_from.size());
  const WideRows sums(1, by_class.size());
  std::vector<int32_t> emission_at(by_class.size());
  for (int32_t c = 0; c < classes; ++c) emission_at[by_class.positions()[c]] = c;
  betas[frames & 1].Clear(by_from.size());
  betas[frames & 1].SetOne(by_from.positions()[automaton.end]);
  const Wide inverse_total = {Splat(1 / mantissa), Splat(-exponent)};
  for (int64_t t = frames - 1; t >= 0; --t) {
    FillSequence(costs, b, t, t + 1, kInfinity, fwdbwd);
    through.Compute(alphas[t], betas[(t + 1) & 1], sums[0]);
    backward.Compute(betas[(t + 1) & 1], emissions[t], betas[t & 1]);
    for (int64_t j = 0; j < by_class.size(); j += kLanes) {
      const auto index = hn::LoadU(Ints(), &emission_at[j]);
      const Wide emission = {hn::GatherIndex(Floats(), emissions[t].mantissas, index),
                             hn::GatherIndex(Floats(), emissions[t].exponents, index)};
      const Wide share = Times(Times(sums[0].At(j), emission), inverse_total);
      const Vector log = hn::MulAdd(share.exponent, Splat(std::numbers::ln2_v<float>),
                                    hn::Log(Floats(), share.mantissa));
      Store(hn::IfThenElse(share.exponent < Splat(kZeroExponent / 2), Splat(kInfinity),
                           hn::Max(hn::Neg(log), Splat(0))),
            sums[0].mantissas + j);
    }
    float* row = fwdbwd + (t * costs.batch + b) * costs.classes;
    for (int32_t c = 0; c < classes; ++c) {
      row[automaton.classes[c]] = sums[0].mantissas[by_class.positions()[c]];
    }
  }
  return -exponent * std::numbers::ln2 - std::log(static_cast<double>(mantissa));
}

// Fills best[t] for each number of frames t. Keeping these instead of back pointers halves the
// work: only the states on the best path are asked how they were reached.
bool MaximizeForward(const FrameScores& scores, int64_t b, const Automaton& automaton,
                     const EdgeTable& table, float* best) {
  const Lookup from_lookup = table.LookupOf(&Edge::from, table.positions());
  const Lookup emission_lookup = table.LookupOf(&Edge::emission);
  const Reader from(from_lookup);
  const Reader emitted(emission_lookup);
  const float* weights = table.weights().data();
  Emissions emissions(scores, b, automaton);
  std::fill_n(best, table.size(), -kInfinity);
  best[table.positions()[automaton.start]] = 0;
  for (int64_t t = 0; t < scores.lengths[b]; ++t, best += table.size()) {
    const float* row = emissions.At(t);
    for (int64_t j = 0; j < emissions.size(); j += kLanes) {
      if (!hn::AllTrue(Floats(), Load(row + j) < Splat(kInfinity))) return false;
    }
    float* next = best + table.size();
    for (const EdgeTable::Slice slice : table.slices()) {
      Vector top = Splat(-kInfinity);
      Vector before = top;
      Vector emission = top;
      for (int64_t slot = slice.first_slot; slot < slice.end_slot; ++slot) {
        from.Read(slot, best, before);
        emitted.Read(slot, row, emission);
        top = hn::Max(top, before + Load(weights + slot * kLanes) + emission);
      }
      if (slice.one_row) {
        next[slice.position] = hn::ReduceMax(Floats(), top);
      } else {
        Store(top, next + slice.position);
      }
    }
  }
  return true;
}

}  // namespace

void SumSequence(const FrameScores& costs, int64_t b, const Automaton& automaton, float* fwdbwd,
                 float* obs_scores) {
  const int64_t frames = costs.lengths[b];
  const float total = SumPaths(costs, b, automaton, fwdbwd);
  if (!std::isfinite(total)) FillSequence(costs, b, 0, frames, total, fwdbwd);
  FillSequence(costs, b, frames, costs.frames, kInfinity, fwdbwd);
  for (int64_t t = 0; t < costs.frames; ++t)
    obs_scores[t * costs.batch + b] = t < frames ? total : 0;
}

void AlignSequence(const FrameScores& scores, int64_t b, const Automaton& automaton,
                   const ViterbiResults& results) {
  const int64_t frames = scores.lengths[b];
  for (int64_t t = 0; t < scores.frames; ++t)
    results.alignment[t * scores.batch + b] = results.filler;
  const EdgeTable table(automaton, &Edge::to, automaton.states, kLanes);
  const Buffer<float> best((frames + 1) * table.size() + kSlack);
  const auto best_at = [&](int64_t t, int32_t state) {
    return best[t * table.size() + table.positions()[state]];
  };
  const bool usable = MaximizeForward(scores, b, automaton, table, best.data());
  results.scores[b] = usable ? best_at(frames, automaton.end) : kNan;
  if (!std::isfinite(results.scores[b])) return;

  const Grouping& entering = table.rows();
  int32_t state = automaton.end;
  double total = 0;
  for (int64_t t = frames - 1; t >= 0; --t) {
    const float* row = scores.Row(t, b);
    const auto score_of = [&](int32_t e) {
      const Edge& edge = automaton.edges[e];
      return best_at(t, edge.from) + edge.weight + row[automaton.classes[edge.emission]];
    };
    const int32_t* members = entering.members.data();
    const Edge& edge = automaton.edges[*std::ranges::max_element(
        members + entering.begins[state], members + entering.begins[state + 1], {}, score_of)];
    const int32_t label = automaton.classes[edge.emission];
    results.alignment[t * scores.batch + b] = label;
    total += static_cast<double>(edge.weight) + row[label];
    state = edge.from;
  }
  results.scores[b] = total;
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::ops {
namespace {

HWY_EXPORT(SumSequence);
HWY_EXPORT(AlignSequence);

int64_t EdgeVisits(const FrameScores& scores, const std::vector<Automaton>& automata) {
  int64_t visits = 0;
  for (const Automaton& automaton : automata) visits += scores.frames * std::ssize(automaton.edges);
  return visits;
}

}  // namespace

void BaumWelch(const FrameScores& costs, const std::vector<Automaton>& automata, float* fwdbwd,
               float* obs_scores) {
  ParallelFor(costs.batch, 20 * EdgeVisits(costs, automata), [&](int64_t b) {
    HWY_DYNAMIC_DISPATCH(SumSequence)(costs, b, automata[b], fwdbwd, obs_scores);
  });
}

void Viterbi(const FrameScores& scores, const std::vector<Automaton>& automata,
             const ViterbiResults& results) {
  ParallelFor(scores.batch, 4 * EdgeVisits(scores, automata), [&](int64_t b) {
    HWY_DYNAMIC_DISPATCH(AlignSequence)(scores, b, automata[b], results);
  });
}

}  // namespace cairn::ops
#endif

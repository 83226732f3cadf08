// Baum-Welch and Viterbi. Each frame is one step over all edges of the batch.
#include "worker/export/converters/sequences/sequences.h"

namespace cairn::exporter {
namespace {

EdgeList GivenEdges(const Call& c) {
  const Tensor edges = Longs(c.Get("edges")), ends = Longs(c.Get("start_end_states"));
  return {Select(edges, 0, 0), Select(edges, 0, 1), Select(edges, 0, 2), Select(edges, 0, 3),
          c.Get("weights"),    Select(ends, 0, 0),  Select(ends, 0, 1)};
}

// The logarithm of the sum of the exponentials at each of `size` places.
Tensor CollectLogSums(Tensor size, Tensor places, Tensor terms) {
  const Tensor largest = Collect(size, -kInfinity, places, terms, "max");
  const Tensor shift = Gather(Max(largest, std::numeric_limits<double>::lowest()), places, 0);
  return largest + Log(Collect(size, 0, places, Exp(terms - shift), "add"));
}

// Automata with scores (T,B,V) for their classes. Scores and weights are +log, and of one type.
class ScoredAutomata {
 public:
  ScoredAutomata(const EdgeList& given, Tensor scores, Tensor lengths)
      : scores_(scores), classes_(Item(Size(scores, 2))), lengths_(lengths), e_(given) {
    const Tensor batch = Item(Size(scores, 1));
    RequireAll(And(AtMost(0, e_.label), Less(e_.label, classes_)),
               "edges whose classes am_scores has");
    RequireAll(And(AtMost(0, e_.sequence), Less(e_.sequence, batch)),
               "edges whose sequences are in the batch");
    RequireAll(Not(IsNan(e_.weights)), "weights that are not NaN");
    e_.sequence = scores.builder().AfterChecks(e_.sequence);
    NumberStates();
    is_useful_ = UsefulEdges();
    e_.weights = Where(is_useful_, e_.weights, -kInfinity);
    RequireAll(Less(e_.weights, kInfinity), "weights that give no edge infinite probability");
    cells_ = e_.sequence * classes_ + e_.label;
  }

  // The forward-backward algorithm. It gives fast_baum_welch's results as negative logarithms: each
  // class's posterior in each frame (fwdbwd), and the sum over all paths (obs_scores).
  Tensors SumPaths() const {
    const Tensor frames = Item(Size(scores_, 0)), start = OnlyAt(e_.starts);
    const Tensors forward = Loop(
        frames, {start},
        [&](Tensor t, const Tensors& now) {
          const Tensor arriving = Gather(now[0], e_.from, 0) + e_.weights + Emissions(t);
          return Tensors{InFrame(t, CollectLogSums(states_, e_.to, arriving), now[0])};
        },
        1);
    const Tensor before = Concat({Unsqueeze(start, {0}), forward[1]}, 0);
    const Tensors backward = Loop(
        frames, {Full(start.builder(), {ShapeOf(scores_, 1)}, start.dtype(), 0), OnlyAt(e_.ends)},
        [&](Tensor step, const Tensors& now) {
          const Tensor t = frames - 1 - step;
          const Tensor onward = Gather(now[1], e_.to, 0) + e_.weights + Emissions(t);
          const Tensor through = Gather(Gather(before, t, 0), e_.from, 0) + onward;
          return Tensors{Reshape(CollectLogSums(Count(scores_, {1, 2}), cells_, through),
                                 {ShapeOf(scores_, 1)}),
                         InFrame(t, CollectLogSums(states_, e_.from, onward), now[1])};
        },
        1);
    const Tensor total = Total(forward[0]), is_real = Less(AsColumn(Range(frames)), lengths_);
    const Tensor sums = Flip(backward[2], 0);
    const Tensor has_paths = AsColumn(And(is_real, Not(Equal(total, -kInfinity))));
    return {Where(has_paths, Max(AsColumn(total) - sums, 0), kInfinity), Where(is_real, -total, 0)};
  }

  // The alignment and its score. The search adds in the kernel's type and order, so that the same
  // paths are equal. Of these, it takes the earliest edge.
  Tensors BestPath(int64_t filler) const {
    Builder& builder = scores_.builder();
    const Tensor frames = Item(Size(scores_, 0)), edges = Item(Size(e_.from, 0));
    const Tensors forward = Loop(
        frames, {Full(builder, {states_}, DType::kInt64, 0), OnlyAt(e_.starts)},
        [&](Tensor t, const Tensors& now) {
          const Tensor arriving = Gather(now[1], e_.from, 0) + e_.weights + Emissions(t);
          const Tensor best = Collect(states_, -kInfinity, e_.to, arriving, "max");
          // Counted from the last edge, so that the earliest is the largest and none is 0.
          const Tensor winners =
              Where(Equal(arriving, Gather(best, e_.to, 0)), edges - Range(edges), 0);
          return Tensors{edges - Collect(states_, 0, e_.to, winners, "max"),
                         InFrame(t, best, now[1])};
        },
        1);
    const Tensor total = Doubles(Total(forward[1])), found = Less(-kInfinity, total);
    const Tensor labels = Pad(e_.label, {0}, {1}), sources = Pad(e_.from, {0}, {1});
    const Tensor weights = Pad(Doubles(e_.weights), {0}, {1}),
                 rows = Places(lengths_, 0) * classes_;
    const Tensors backward = Loop(
        frames, {FullLike(lengths_, 0), e_.ends, FullLike(total, 0)},
        [&](Tensor step, const Tensors& now) {
          const Tensor t = frames - 1 - step, moves = And(found, Less(t, lengths_));
          const Tensor edge = Gather(Gather(forward[2], t, 0), now[1], 0);
          const Tensor label = Gather(labels, edge, 0);
          const Tensor score = Doubles(ScoresAt(t, rows + label));
          return Tensors{Where(moves, label, filler),
                         Where(moves, Gather(sources, edge, 0), now[1]),
                         now[2] + Where(moves, Gather(weights, edge, 0) + score, 0)};
        },
        1);
    return {Flip(backward[3], 0), Where(found, backward[2], total)};
  }

 private:
  // Renumbers the states from 0 on without gaps, since the given numbers may be large.
  void NumberStates() {
    const Tensor batch = Places(lengths_, 0);
    const Tensor named = Concat({e_.from, e_.to, e_.starts, e_.ends}, 0);
    const Tensor owners = Concat({e_.sequence, e_.sequence, batch, batch}, 0);
    RequireAll(AtMost(0, named), "states that are not negative");
    const Tensors distinct = Ops("Unique", {named}, {}, 3);
    states_ = Size(distinct[0], 0);
    Tensor first = named.builder().Vector({0});
    for (Tensor* states : {&e_.from, &e_.to, &e_.starts, &e_.ends}) {
      const Tensor end = first + Size(*states, 0);
      *states = Slice(distinct[2], 0, std::exchange(first, end), end);
    }
    const Tensor owner = Gather(owners, distinct[1], 0);
    RequireAll(Equal(Gather(owner, distinct[2], 0), owners), "states that serve one sequence each");
    state_lengths_ = Gather(lengths_, owner, 0);
  }

  // Which edges lie on some path from a start to an end. The scores and weights of the others do
  // not matter.
  Tensor UsefulEdges() const {
    const Tensor is_open = Less(-kInfinity, e_.weights), open = Cast(is_open, DType::kFloat32);
    const auto reached = [&](Tensor origins, Tensor from, Tensor to) {
      const Tensors start = {Cast(Equal(OnlyAt(origins), 0), DType::kFloat32),
                             open.builder().Scalar(DType::kBool, 1)};
      const Tensors end = LoopWhile(
          states_, start, [](const Tensors& now) { return now[1]; },
          [&](Tensor, const Tensors& now) {
            const Tensor next = Collect(states_, 0, to, Gather(now[0], from, 0) * open, "max");
            return Tensors{Max(now[0], next), AnyOf(Less(now[0], next))};
          });
      return Less(0, Gather(end[0], from, 0));
    };
    return And(is_open, And(reached(e_.starts, e_.from, e_.to), reached(e_.ends, e_.to, e_.from)));
  }

  // A log probability for each state: 0 for these, and minus infinity for all others.
  Tensor OnlyAt(Tensor states) const {
    const Tensor zeros = Full(states.builder(), {Size(states, 0)}, e_.weights.dtype(), 0);
    return Collect(states_, -kInfinity, states, zeros, "none");
  }

  Tensor ScoresAt(Tensor t, Tensor cells) const {
    return Gather(Flatten(Gather(scores_, t, 0)), cells, 0);
  }

  Tensor Emissions(Tensor t) const {
    return Where(is_useful_, Cast(ScoresAt(t, cells_), e_.weights.dtype()), 0);
  }

  // `next` for the states whose sequence has a frame `t`. The others keep their `old` value.
  Tensor InFrame(Tensor t, Tensor next, Tensor old) const {
    return Where(Less(t, state_lengths_), next, old);
  }

  // The values of the end states, or NaN where a real frame has NaN or +inf for a class in use.
  Tensor Total(Tensor values) const {
    const Tensor uses =
        Collect(Count(scores_, {1, 2}), 0, cells_, Cast(is_useful_, DType::kFloat32), "max");
    const Tensor is_bad =
        And(Less(0, Reshape(uses, {ShapeOf(scores_, 1)})), Not(Less(scores_, kInfinity)));
    const Tensor is_real = AsColumn(Less(AsColumn(Places(scores_, 0)), lengths_));
    return Where(AnyAlong(And(is_real, is_bad), {0, 2}), kNan, Gather(values, e_.ends, 0));
  }

  Tensor scores_, classes_, lengths_;
  EdgeList e_;
  Tensor states_;         // How many there are.
  Tensor state_lengths_;  // The frames of each state's sequence.
  Tensor is_useful_;
  Tensor cells_;  // Where in a flattened frame each edge's score is.
};

Tensors BaumWelch(const Call& c, EdgeList edges, Tensor lengths) {
  edges.weights = -Doubles(edges.weights);
  return ScoredAutomata(edges, -Widened(c.Self()), lengths).SumPaths();
}

}  // namespace

void AddAutomata(Dispatcher& t) {
  t.Add("cairn::fast_baum_welch", "self edges weights start_end_states float_idx", [](Call& c) {
    const Tensor mask = Longs(c.Get("float_idx", DType::kBool)), lengths = Reduce("Sum", mask, {0});
    RequireAll(Equal(mask, Longs(Less(AsColumn(Places(mask, 0)), lengths))),
               "a float_idx in which only the end is padding");
    return BaumWelch(c, GivenEdges(c), lengths);
  });
  t.Add("cairn::fast_baum_welch_staircase",
        "self seq_lens with_loop max_skip start_max_skip end_max_skip", [](Call& c) {
          const Tensor most = Min(Size(c.Self(), 0), Size(c.Self(), 2));
          return BaumWelch(c, Staircases(c),
                           ReadLengths(c, "seq_lens", most, "the frames and classes of am_scores"));
        });
  t.Add("cairn::fast_viterbi", "self am_seq_len edges weights start_end_states mask_idx",
        [](Call& c) {
          EdgeList edges = GivenEdges(c);
          edges.weights = Cast(edges.weights, DType::kFloat32);
          const Tensor lengths =
              ReadLengths(c, "am_seq_len", Size(c.Self(), 0), "the frames of am_scores");
          return ScoredAutomata(edges, Widened(c.Self()), lengths).BestPath(c.Int("mask_idx", 0));
        });
}

}  // namespace cairn::exporter

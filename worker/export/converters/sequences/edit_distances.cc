// Edit distances, a row of the table at a time. Rows are float64, whose minima runtimes have.
#include "worker/export/converters/sequences/sequences.h"

namespace cairn::exporter {
namespace {

// Element j becomes the least of those up to j. Each step doubles how far it looks back.
Tensor RunningMinimum(Tensor rows) {
  const Tensor columns = Places(rows, 1), width = Size(rows, 1);
  return LoopWhile(
      width, {rows, rows.builder().Scalar(DType::kInt64, 1)},
      [&](const Tensors& now) { return Less(now[1], width); },
      [&](Tensor, const Tensors& now) {
        return Tensors{Min(now[0], Gather(now[0], Max(columns - now[1], 0), 1)), now[1] * 2};
      })[0];
}

// The sequences b that others are compared with. A row (B,Tb+1) has the distances to their
// prefixes.
class EditTable {
 public:
  explicit EditTable(const Call& c)
      : b_(Longs(c.Get("b"))),
        lengths_(AsColumn(ReadLengths(c, "b_len", Size(b_, 1), "the width of b"))),
        columns_(Range(Size(b_, 1) + 1)) {}

  // Entries beyond a sequence's length repeat its last real one.
  Tensor Tidied(Tensor rows) const { return TakeAlong(rows, Min(columns_, lengths_), 1); }

  // After one more symbol (B). `consumed` counts those before it.
  Tensor NextRow(Tensor rows, Tensor symbols, Tensor consumed) const {
    const Tensor aligned = Slice(rows, 1, 0, -1) + Doubles(Not(Equal(b_, AsColumn(symbols))));
    const Tensor first = Expand(AsColumn(Doubles(consumed) + 1), {ShapeOf(lengths_)});
    const Tensor entered = Concat({first, Min(aligned, Slice(rows, 1, 1, kEnd) + 1)}, 1);
    // Each step along the row costs 1. With the column's number taken off, those steps are free,
    // and the best way to each column is a running minimum.
    return RunningMinimum(entered - Doubles(columns_)) + Doubles(columns_);
  }

  Tensor RowAfter(Tensor a, Tensor lengths) const {
    const Tensor start = Expand(Doubles(columns_), {ShapeOf(lengths_)});
    return Tidied(Loop(LargestCount(lengths), {start}, [&](Tensor i, const Tensors& now) {
      const Tensor next = NextRow(now[0], Gather(a, i, 1), i);
      return Tensors{Where(Less(i, AsColumn(lengths)), next, now[0])};
    })[0]);
  }

  // (B,1): the distance to b, or the least to any prefix of it.
  Tensor Distance(Tensor rows, bool to_any_prefix) const {
    return to_any_prefix ? Reduce("Min", Tidied(rows), {1}, true) : TakeAlong(rows, lengths_, 1);
  }

  // That distance (B,N) after each candidate. A path enters the next row at some column and, unless
  // it may stop anywhere, pays for each column after. Only a match makes the symbol matter.
  Tensor DistancesAfter(Tensor rows, Tensor candidates, Tensor consumed, bool to_any_prefix) const {
    const Tensor rest = Doubles(lengths_ - columns_) * (to_any_prefix ? 0 : 1);
    const Tensor shifted = Concat({Expand(AsColumn(Doubles(consumed)), {ShapeOf(lengths_)}),
                                   Min(Slice(rows, 1, 0, -1), Slice(rows, 1, 1, kEnd))},
                                  1);
    const Tensor unmatched = Expand(Distance(shifted + rest + 1, true), {ShapeOf(candidates)});
    return Loop(LargestCount(lengths_), {unmatched}, [&](Tensor j, const Tensors& now) {
      const Tensor matches = And(Less(j, lengths_), Equal(candidates, AsColumn(Gather(b_, j, 1))));
      const Tensor cost = AsColumn(Gather(rows, j, 1) + Gather(rest, j + 1, 1));
      return Tensors{Where(matches, Min(now[0], cost), now[0])};
    })[0];
  }

 private:
  Tensor b_, lengths_, columns_;
};

Tensor LengthsOfA(const Call& c) {
  return ReadLengths(c, "a_len", Size(c.Get("a"), 1), "the width of a");
}

Tensor WholeDistance(const Call& c, bool to_any_prefix) {
  const EditTable table(c);
  const Tensor rows = table.RowAfter(Longs(c.Get("a")), LengthsOfA(c));
  return c.Flag("full_row_output") ? rows : Squeeze(table.Distance(rows, to_any_prefix), {1});
}

Tensor PerSuccessor(const Call& c, bool short_ones_end) {
  const EditTable table(c);
  const Tensor a = Longs(c.Get("a")), lengths = LengthsOfA(c), rows = table.RowAfter(a, lengths);
  const Tensor after = table.DistancesAfter(rows, Longs(c.Get("successors")), lengths, true);
  if (!short_ones_end) return after;
  return Where(AsColumn(Less(lengths, Size(a, 1))), table.Distance(rows, true), after);
}

Tensor Consumed(const Call& c) {
  return ReadLengths(c, "a_n", c.builder.Scalar(DType::kInt64, INT32_MAX - 1), "2^31");
}

Tensor HasEnded(const Call& c) { return AsColumn(c.Get("a_ended", DType::kBool)); }

}  // namespace

void AddEditDistances(Dispatcher& t) {
  const std::string pairs = "a a_len b b_len ", step = "last_row a a_n a_ended b b_len ";
  const std::string successors = "cairn::optimal_completion_edit_distance_per_successor";
  t.Add("cairn::edit_distance cairn::edit_distance_via_next_edit_distance_row",
        pairs + "optimal_completion full_row_output",
        [](Call& c) { return WholeDistance(c, c.Flag("optimal_completion")); });
  t.Add("cairn::optimal_completion_edit_distance", pairs,
        [](Call& c) { return WholeDistance(c, true); });
  t.Add(successors, pairs + "successors", [](Call& c) { return PerSuccessor(c, false); });
  t.Add(successors + "_via_next_edit_distance", pairs + "successors",
        [](Call& c) { return PerSuccessor(c, true); });
  t.Add("cairn::next_edit_distance_row", step, [](Call& c) {
    const EditTable table(c);
    const Tensor rows = Doubles(c.Get("last_row"));
    return table.Tidied(
        Where(HasEnded(c), rows, table.NextRow(rows, Longs(c.Get("a")), Consumed(c))));
  });
  t.Add("cairn::next_edit_distance_reduce", step + "optimal_completion a_blank_idx", [](Call& c) {
    const EditTable table(c);
    const Tensor rows = Doubles(c.Get("last_row")), candidates = Longs(c.Get("a"));
    const bool to_any_prefix = c.Flag("optimal_completion");
    Tensor stays = HasEnded(c);
    if (c.Has("a_blank_idx")) stays = Or(stays, Equal(candidates, c.Get("a_blank_idx")));
    return Where(stays, table.Distance(rows, to_any_prefix),
                 table.DistancesAfter(rows, candidates, Consumed(c), to_any_prefix));
  });
}

}  // namespace cairn::exporter

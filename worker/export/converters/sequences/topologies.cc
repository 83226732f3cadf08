// Makes the automata of CTC and of staircases, with the kernels' order of edges.
#include "worker/export/converters/sequences/sequences.h"

namespace cairn::exporter {
namespace {

Tensors AsArguments(const EdgeList& e) {
  return {Stack({e.from, e.to, e.label, e.sequence}, 0), e.weights, Stack({e.starts, e.ends}, 0)};
}

// See ops/kernels/ctc_automaton.h. An edge of label j leads between states counted from 2j.
struct CtcEdge {
  enum Role : int64_t { kBlank, kLabel, kRepeat, kSkip };  // A skip says the next label.
  int64_t from, to, role;
};

constexpr CtcEdge kCtcEdges[] = {
    // Those of each label but the last.
    {0, 0, CtcEdge::kBlank},
    {0, 1, CtcEdge::kLabel},
    {1, 1, CtcEdge::kRepeat},
    {1, 2, CtcEdge::kBlank},
    {1, 3, CtcEdge::kSkip},
    // From the label before the last to the end.
    {1, 6, CtcEdge::kSkip},
    // Those of the last label. Its state 3 is the dead end, and 4 the end.
    {0, 0, CtcEdge::kBlank},
    {0, 1, CtcEdge::kLabel},
    {0, 4, CtcEdge::kLabel},
    {1, 1, CtcEdge::kRepeat},
    {1, 2, CtcEdge::kBlank},
    {1, 4, CtcEdge::kRepeat},
    {1, 4, CtcEdge::kBlank},
    // All that a sequence without labels has.
    {2, 2, CtcEdge::kBlank},
    {2, 4, CtcEdge::kBlank},
    {3, 3, CtcEdge::kBlank}};
constexpr int64_t kInnerEdges = 5, kFirstWithoutLabels = 13, kUnusedEdge = 15;

// Every sequence gets the same number of edges, called slots here. For each slot, `kind` is its row
// in kCtcEdges and `j` is its label's position. Slots that a short sequence does not need become
// the loop on its dead end.
Tensors CtcAutomata(Call& c) {
  const Tensor given = c.Get("targets"), width = Item(Size(given, 1)), blank = c.Get("blank_idx");
  const Tensor lengths = ReadLengths(c, "seq_lens", width, "the width of targets");
  const Tensor targets =
      LabelsBesideBlank(given, lengths, c.builder.Scalar(DType::kInt64, kEnd), blank);
  const Tensor n = AsColumn(lengths), slots = Range((width + 1) * kInnerEdges);
  const Tensor beyond = slots - (n - 1) * kInnerEdges;  // How far into the last label's edges.
  const Tensor late =
      Where(Equal(n, 0), slots + kFirstWithoutLabels, beyond + kInnerEdges + Longs(Equal(n, 1)));
  const Tensor kind = Where(Less(beyond, 0), Remainder(slots, kInnerEdges), Min(late, kUnusedEdge));
  const Tensor j = Min(slots / kInnerEdges, n - 1) - Longs(Equal(kind, kInnerEdges));
  const auto field = [&](int64_t CtcEdge::* member) {
    Ints values;
    for (const CtcEdge& edge : kCtcEdges) values.push_back(edge.*member);
    return Gather(c.builder.Vector(values), kind, 0);
  };
  const auto has_role = [&](int64_t role) { return Equal(field(&CtcEdge::role), role); };
  const Tensor padded = Pad(targets, {1}, {1});
  const Tensor own = TakeAlong(padded, j + 1, 1), next = TakeAlong(padded, j + 2, 1);
  const bool loops = c.Flag("label_loop", true);
  const Tensor is_dead =
      loops ? And(has_role(CtcEdge::kSkip), Equal(own, next)) : has_role(CtcEdge::kRepeat);
  const Tensor is_blank =
      loops ? Or(has_role(CtcEdge::kBlank), is_dead) : has_role(CtcEdge::kBlank);
  const Tensor sequences = Places(lengths, 0), starts = sequences * (width * 2 + 3);
  const Tensor to = Where(is_dead, n * 2 + 1, j * 2 + field(&CtcEdge::to));
  const Tensor labels = Flatten(Where(is_blank, blank, Where(has_role(CtcEdge::kSkip), next, own)));
  return AsArguments({Flatten(AsColumn(starts) + j * 2 + field(&CtcEdge::from)),
                      Flatten(AsColumn(starts) + to), labels,
                      Flatten(Expand(AsColumn(sequences), {ShapeOf(j)})), FullLike(labels, 0),
                      starts, starts + lengths * 2 + 2});
}

// (B,L): how far one edge may advance from each state; less than 0 beyond the last that has edges.
Tensor Reaches(const Call& c, Tensor lengths, Tensor states) {
  const Tensor n = AsColumn(lengths);
  const auto limit = [&](const char* name) {
    const Tensor given = c.Has(name) ? Longs(c.Get(name)) : c.builder.Scalar(DType::kInt64, 0);
    RequireAll(AtMost(0, given), absl::StrCat(name, " not to be negative"));
    return AsColumn(given);
  };
  const Tensor at_end = limit("end_max_skip"), at_start = limit("start_max_skip");
  Tensor reach = Where(And(Less(0, at_end), AtMost(n, states + at_end)), at_end, limit("max_skip"));
  reach = Where(And(Equal(states, 0), Less(0, at_start)), at_start, reach);
  return Where(Less(states, n), Where(Less(0, reach), Min(reach, n - states), n - states), -1);
}

}  // namespace

// Lays out all edges that may exist in a table for each sequence, and keeps those that do. The
// first rows lead from state 0 to state `row`, with a column for each class that they may say. Then
// each later state has a row, in which an edge advances by `column`.
EdgeList Staircases(const Call& c) {
  const Tensor lengths = Longs(c.Get("seq_lens"));
  RequireAll(Less(0, lengths), "seq_lens of at least 1, for a staircase");
  const Tensor states = Range(Max(LargestCount(lengths), 1)), reaches = Reaches(c, lengths, states);
  const Tensor first_reach = Slice(reaches, 1, 0, 1), goals = Range(LargestCount(first_reach) + 1);
  const int64_t loops = c.Flag("with_loop");
  const Tensor of_first =
      Where(Equal(goals, 0), loops, Where(AtMost(goals, first_reach), goals, 0));
  const Tensor counts = Concat({of_first, Slice(reaches, 1, 1, kEnd) + 1}, 1);
  const Tensor columns = Range(LargestCount(counts)), first_rows = Item(Size(goals, 0));
  const Tensor least =
      Where(Less(Places(counts, 1), first_rows), 0, FullLike(first_rows, 1 - loops));
  const Tensor found =
      Op("NonZero", {And(AtMost(AsColumn(least), columns), Less(columns, AsColumn(counts)))});
  const Tensor sequence = Select(found, 0, 0), row = Select(found, 0, 1),
               column = Select(found, 0, 2);
  const Tensor is_first = Less(row, first_rows), from = Where(is_first, 0, row - first_rows + 1);
  const Tensor is_inner = And(Less(0, row), Less(row, Gather(lengths, sequence, 0)));
  const Tensor ends = RunningSum(lengths + 1, 0) - 1, starts = ends - lengths;
  const Tensor offset = Gather(starts, sequence, 0);
  return {offset + from,
          offset + Where(is_first, row, from + column),
          Where(is_first, column + Longs(is_inner) * loops, from),
          sequence,
          FullLike(sequence, 0),
          starts,
          ends};
}

void AddTopologies(Dispatcher& t) {
  t.Add("cairn::get_ctc_fsa_fast_bw", "targets seq_lens blank_idx label_loop", CtcAutomata);
  t.Add("cairn::tf_fast_bw_fsa_staircase",
        "seq_lens with_loop max_skip start_max_skip end_max_skip",
        [](Call& c) { return AsArguments(Staircases(c)); });
}

}  // namespace cairn::exporter

#include <vector>

#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

PaddedSymbols ReadSymbols(Call& call, Name name, Name lengths, int64_t batch) {
  const Array symbols = call.Ints(name, {batch, kAny});
  const int64_t width = symbols.shape[1];
  return {symbols.data,
          ReadLengths(call, lengths, symbols.shape[0], width, "the width of " + name.Text()),
          width};
}

EditPairs ReadPairs(Call& call) {
  const PaddedSymbols a = ReadSymbols(call, "a", "a_len", kAny);
  const int64_t batch = call.ShapeOf("a")[0];
  return {batch, a, ReadSymbols(call, "b", "b_len", batch)};
}

void Compare(Call& call, EditResult kind) {
  const EditPairs pairs = ReadPairs(call);
  const Shape shape =
      kind == EditResult::kRow ? Shape{pairs.batch, pairs.b.width + 1} : Shape{pairs.batch};
  call.backend().EditDistances(pairs, kind, call.NewInts(shape));
}

void Distance(Call& call) { Compare(call, EditResult::kDistance); }
void OptimalCompletion(Call& call) { Compare(call, EditResult::kOptimalCompletion); }

// Stepping through the rows one call at a time would give the same numbers, more slowly.
void ViaRows(Call& call) {
  const bool optimal = call.Bool("optimal_completion");
  if (!call.Bool("full_row_output")) return optimal ? OptimalCompletion(call) : Distance(call);
  Require(!optimal, "optimal_completion and full_row_output exclude each other");
  Compare(call, EditResult::kRow);
}

// The candidates are (count), (1, count) or (batch, count).
void Reduce(Call& call, EditStep step, Name symbols, EditCandidates candidates) {
  const Shape shape = call.ShapeOf(symbols);
  const bool shared = shape.size() == 1 || (shape.size() == 2 && shape[0] == 1);
  step.symbols = call.Ints(symbols, shared ? shape : Shape{step.batch, kAny}).data;
  candidates.count = shape.back();
  step.symbols_stride = shared ? 0 : candidates.count;
  call.backend().ReduceNextEditRows(step, candidates, call.NewInts({step.batch, candidates.count}));
}

EditStep StepAfterAll(Call& call) {
  const EditPairs pairs = ReadPairs(call);
  int32_t* rows = call.backend().Scratch<int32_t>(pairs.batch * (pairs.b.width + 1));
  call.backend().EditDistances(pairs, EditResult::kRow, rows);
  return {.batch = pairs.batch, .b = pairs.b, .last_rows = rows, .consumed = pairs.a.lengths};
}

void PerSuccessor(Call& call) {
  Reduce(call, StepAfterAll(call), "successors", {.optimal_completion = true});
}

// Here a sequence shorter than the padded width has ended, and takes no successor.
void PerSuccessorViaRows(Call& call) {
  EditStep step = StepAfterAll(call);
  int32_t* ended = call.backend().Scratch<int32_t>(step.batch);
  call.backend().MarkShorter(step.consumed, step.batch, call.ShapeOf("a")[1], ended);
  step.ended = ended;
  Reduce(call, step, "successors", {.optimal_completion = true});
}

EditStep ReadStep(Call& call) {
  const PaddedSymbols b = ReadSymbols(call, "b", "b_len", kAny);
  const int64_t batch = call.ShapeOf("b")[0];
  const bool shared = call.ShapeOf("a_n").empty();
  const Array consumed = call.Ints("a_n", shared ? Shape() : Shape{batch});
  if (call.OnHost("a_n")) {
    RequireLengths("a_n", call.HostInts("a_n", consumed.shape).data, consumed.size(), INT32_MAX - 1,
                   "the most that 32 bits can count");
  } else {
    call.backend().CheckLengths(consumed.data, consumed.size(), INT32_MAX - 1);
  }
  return {.batch = batch,
          .b = b,
          .last_rows = call.Ints("last_row", {batch, b.width + 1}).data,
          .consumed = consumed.data,
          .consumed_stride = shared ? 0 : 1,
          .ended = call.Ints("a_ended", {batch}).data};
}

void NextRow(Call& call) {
  EditStep step = ReadStep(call);
  step.symbols = call.Ints("a", {step.batch}).data;
  call.backend().NextEditRows(step, call.NewInts({step.batch, step.b.width + 1}));
}

void NextReduce(Call& call) {
  EditCandidates candidates{.optimal_completion = call.Bool("optimal_completion")};
  if (call.Has("a_blank_idx")) candidates.blank = call.Int("a_blank_idx");
  Reduce(call, ReadStep(call), "a", candidates);
}

}  // namespace

std::vector<Operator> EditDistanceOperators() {
  return {
      {"edit_distance(Tensor a, Tensor a_len, Tensor b, Tensor b_len) -> Tensor", Distance},
      {"optimal_completion_edit_distance(Tensor a, Tensor a_len, Tensor b, Tensor b_len) -> Tensor",
       OptimalCompletion},
      {"optimal_completion_edit_distance_per_successor(Tensor a, Tensor a_len, Tensor b, Tensor "
       "b_len, Tensor successors) -> Tensor",
       PerSuccessor},
      {"next_edit_distance_row(Tensor last_row, Tensor a, Tensor a_n, Tensor a_ended, Tensor b, "
       "Tensor b_len) -> Tensor",
       NextRow},
      {"next_edit_distance_reduce(Tensor last_row, Tensor a, Tensor a_n, Tensor a_ended, Tensor b, "
       "Tensor b_len, bool optimal_completion=False, int? a_blank_idx=None) -> Tensor",
       NextReduce},
      {"edit_distance_via_next_edit_distance_row(Tensor a, Tensor a_len, Tensor b, Tensor b_len, "
       "bool optimal_completion=False, bool full_row_output=False) -> Tensor",
       ViaRows},
      {"optimal_completion_edit_distance_per_successor_via_next_edit_distance(Tensor a, Tensor "
       "a_len, Tensor b, Tensor b_len, Tensor successors) -> Tensor",
       PerSuccessorViaRows},
  };
}

}  // namespace cairn::ops

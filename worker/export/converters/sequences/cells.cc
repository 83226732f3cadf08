// RETURNN's LSTM cells, whose masks may have holes, and the block-sparse product.
#include "worker/export/converters/sequences/sequences.h"

namespace cairn::exporter {
namespace {

Tensor Floats(const Call& c, std::string_view name) { return c.Get(name, DType::kFloat32); }
Tensor Logistic(Tensor x) { return Op("Sigmoid", {x}); }

Tensors Gates(Tensor x, int count) {
  return Ops("Split", {x}, {{"axis", x.rank() - 1}, {"num_outputs", count}}, count);
}

// ONNX has no sparse product. A runtime makes this matrix once, when it loads the model.
Tensor DenseMatrix(Tensor blocks, Tensor layout) {
  const Tensor marks = Longs(Flatten(Cast(layout, DType::kBool))), side = Size(blocks, 1);
  blocks.builder().Require(Equal(Reduce("Sum", marks, {0}), Size(blocks, 0)),
                           "as many blocks as their layout marks");
  const Tensor places = Reshape(RunningSum(marks, 0) * marks, {ShapeOf(layout)});
  const Tensor grid = Gather(Pad(blocks, {1, 0, 0}, {0, 0, 0}), places, 0);
  return Reshape(SwapAxes(grid, 1, 2), {Size(layout, 0) * side, Size(layout, 1) * side});
}

// Runs an LSTM, and gives its outputs and its last c and h. `inputs` (T,B,4H) is the input's share
// of the gates, which are in RETURNN's order: candidate, input, forget, output. A masked frame
// keeps c, and keeps h too unless `masking_clears_h`.
Tensors RunCell(const Call& c, Tensor inputs, Tensor weights, bool masking_clears_h) {
  const Tensor frames = Item(Size(inputs, 0)), mask = AsColumn(c.Get("mask", DType::kBool));
  const Tensor zeros = Full(c.builder, {Size(inputs, 1), Size(weights, 0)}, DType::kFloat32, 0);
  const auto initial = [&](const char* name) { return c.Has(name) ? Floats(c, name) : zeros; };
  const int64_t start = c.Int("start", 0), step = c.Int("step", 1);
  if (start > 0) c.builder.Require(Less(start, frames), "an LSTM's start to be one of its frames");
  const Tensor onward = Op("Range", {start, frames, std::abs(step)});
  const Tensor visits = step > 0 ? onward : frames - 1 - onward;
  const auto advance = [&](Tensor visit, const Tensors& now) -> Tensors {
    const Tensor t = Gather(visits, visit, 0), is_real = Gather(mask, t, 0);
    const Tensors gate = Gates(Gather(inputs, t, 0) + MatMul(now[2], weights), 4);
    const Tensor cell = Op("Tanh", {gate[0]}) * Logistic(gate[1]) +
                        now[1] * Logistic(gate[2] + c.Float("forget_bias", 0));
    const Tensor h = Op("Tanh", {cell}) * Logistic(gate[3]), output = Where(is_real, h, 0);
    return {output, Where(is_real, cell, now[1]),
            masking_clears_h ? output : Where(is_real, h, now[2])};
  };
  const Tensors end =
      Loop(Size(visits, 0), {zeros, initial("initial_c"), initial("initial_h")}, advance, 1);
  if (start == 0 && step == 1) return {end[3], end[1], end[2]};
  const Tensor rows = Collect(frames, 0, visits, Places(visits, 0) + 1, "none");
  return {Gather(Concat({Unsqueeze(zeros, {0}), end[3]}, 0), rows, 0), end[1], end[2]};
}

Tensors RunProjectedCell(const Call& c, bool masking_clears_h) {
  const Tensor given = Floats(c, "rec_weights");
  const Tensor weights = c.Has("rec_layout") ? DenseMatrix(given, c.Get("rec_layout")) : given;
  return RunCell(c, Floats(c, "self"), weights, masking_clears_h);
}

Tensors RunLowMemoryCell(Call& c) {
  const Tensor x = Floats(c, "self"), weights = Floats(c, "weights"), features = Size(x, 2);
  return RunCell(c, MatMul(x, Slice(weights, 0, 0, features)) + Floats(c, "b"),
                 Slice(weights, 0, features, kEnd), true);
}

// Pools the two-dimensional LSTM's outputs (U,S,B,H) over the S source positions, for each of the U
// target positions. `is_real` (S,B,1) is false in the padding.
Tensor PoolGrid(const Call& c, Tensor grid, Tensor is_real) {
  const std::string pooling = c.Text("pooling", "last");
  const Tensor lengths = Reduce("Sum", Longs(is_real), {0});
  if (pooling == "average") return Reduce("Sum", grid, {1}) / Max(Cast(lengths, grid.dtype()), 1);
  if (pooling == "last") {
    const Tensor is_last = Equal(AlongAxis(Places(grid, 1), 0, 3), lengths - 1);
    return Reduce("Sum", Where(is_last, grid, 0), {1});
  }
  const auto seen = [&](Tensor it) {
    return c.Flag("mask_padding") ? Where(is_real, it, -kInfinity) : it;
  };
  Tensor pooled;
  if (pooling == "max") {
    pooled = Where(AnyAlong(IsNan(grid), {1}), kNan, Reduce("Max", seen(grid), {1}));
  } else {
    const Tensor queries = Unsqueeze(MatMul(Floats(c, "target"), Floats(c, "W_att")), {1});
    const Tensor energies = seen(Reduce("Sum", grid * queries, {3}, true));
    pooled = Reduce("Sum", Op("Softmax", {energies}, {{"axis", 1}}) * grid, {1});
  }
  return Where(Equal(lengths, 0), 0, pooled);
}

// The outputs of the row above the grid, which count only from the second iteration on.
Tensor OutputsAbove(const Call& c, Tensor zeros) {
  if (!c.Has("iteration")) return zeros;
  const Tensor is_later = AtMost(1, Floats(c, "iteration")), continues = AnyOf(is_later);
  RequireAll(Equal(is_later, continues), "an iteration that is 0 for all sequences or for none");
  const bool can_continue = c.Has("previous_state") && c.Has("previous_output");
  c.builder.Require(Or(Not(continues), Equal(Size(c.Get("target"), 0), can_continue ? 1 : -1)),
                    "one target step, previous_state and previous_output from iteration 1 on");
  return can_continue ? Where(continues, Select(Floats(c, "previous_output"), 0, 0), zeros) : zeros;
}

// The two-dimensional LSTM. An outer loop takes the target positions as rows, and an inner loop the
// source positions. The gates are input, forget, mix, output and candidate. A point's state is its
// first four gates and then its cell.
Tensors RunGrid(Call& c) {
  const Tensor source = Floats(c, "self"), weights = Floats(c, "W"), features = Size(source, 2);
  const Tensor horizontal = Floats(c, "V_h"), vertical = Floats(c, "V_v");
  const Tensor of_source = MatMul(source, Slice(weights, 0, 0, features));
  const Tensor of_target = MatMul(Floats(c, "target"), Slice(weights, 0, features, kEnd));
  const Tensor lengths = Reduce("Sum", Longs(c.Get("src_mask", DType::kBool)), {0});
  const Tensor is_real = AsColumn(Less(AsColumn(Places(source, 0)), lengths));
  const Tensor hidden = Size(horizontal, 0), batch = Size(source, 1), sources = Size(source, 0);
  const auto zeros = [&](const Operands& sizes) {
    return Full(c.builder, sizes, DType::kFloat32, 0);
  };
  const auto cell_of = [&](Tensor state) { return Slice(state, -1, hidden * 4, kEnd); };
  const auto row = [&](Tensor u, const Tensors& above) -> Tensors {
    const Tensor known = of_source + Gather(of_target, u, 0) + MatMul(above[0], vertical);
    const auto point = [&](Tensor s, const Tensors& left) -> Tensors {
      const Tensor real = Gather(is_real, s, 0);
      Tensors gate = Gates(Gather(known, s, 0) + MatMul(left[0], horizontal), 5);
      for (int i = 0; i < 4; ++i) gate[i] = Logistic(gate[i]);
      const Tensor before =
          gate[2] * cell_of(Gather(above[1], s, 0)) + (1 - gate[2]) * cell_of(left[1]);
      gate[4] = Where(real, gate[0] * Op("Tanh", {gate[4]}) + gate[1] * before, 0);
      const Tensor state = Concat(gate, 1);
      return {Where(real, gate[3] * Op("Tanh", {gate[4]}), 0),
              c.Flag("mask_padding") ? Where(real, state, 0) : state};
    };
    const Tensors end =
        Loop(sources, {zeros({batch, hidden}), zeros({batch, hidden * 5})}, point, 2);
    return {end[2], end[3]};
  };
  const Tensor state = c.Has("previous_state") ? Select(Floats(c, "previous_state"), 0, 0)
                                               : zeros({sources, batch, hidden * 5});
  const Tensors end =
      Loop(Size(of_target, 0), {OutputsAbove(c, zeros({sources, batch, hidden})), state}, row, 2);
  return {PoolGrid(c, end[2], is_real), end[2], end[3]};
}

}  // namespace

void AddCells(Dispatcher& t) {
  t.Add("cairn::block_sparse_matmul", "self blocks layout", [](Call& c) {
    return MatMul(Floats(c, "self"), DenseMatrix(Floats(c, "blocks"), c.Get("layout")));
  });
  t.Add("cairn::lstm", "self rec_weights mask initial_c forget_bias rec_layout",
        [](Call& c) { return RunProjectedCell(c, true); });
  t.Add("cairn::lstm2",
        "self rec_weights mask initial_c initial_h start step forget_bias rec_layout",
        [](Call& c) { return RunProjectedCell(c, false); });
  t.Add("cairn::lstm_low_mem", "self weights b mask initial_c initial_h start step",
        RunLowMemoryCell);
  t.Add("cairn::lstm_2d",
        "self target src_mask V_h V_v W W_att previous_state previous_output iteration pooling "
        "mask_padding",
        RunGrid);
}

}  // namespace cairn::exporter

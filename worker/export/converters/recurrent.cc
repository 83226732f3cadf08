// LSTM, GRU and plain recurrent layers: PyTorch's, packed or not, and cairn's LSTM.
#include <algorithm>

#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

// One direction of one layer, in PyTorch's layout.
struct Cell {
  Tensor input_weight, state_weight, input_bias, state_bias, projection;
};

// Time-major. States are [directions, batch, units], and may be null for zeros.
struct Layer {
  Tensor x, h, c;
};

// Reorders the rows of a weight or a bias. An LSTM's gates are input, forget, cell, output in
// PyTorch, and input, output, forget, cell in ONNX. A GRU's are reset, update, new in PyTorch, and
// ONNX swaps the first two.
Tensor InOnnxOrder(Tensor gates, const std::string& mode, int64_t units) {
  if (mode != "LSTM" && mode != "GRU") return gates;
  Ints rows;
  for (const int64_t gate : mode == "LSTM" ? Ints{0, 3, 1, 2} : Ints{1, 0, 2}) {
    for (int64_t i = 0; i < units; ++i) rows.push_back(gate * units + i);
  }
  return Gather(gates, gates.builder().Vector(rows), 0);
}

bool IsZeros(Tensor x) {
  while (x && x->producer && (x->producer->op == "Slice" || x->producer->op == "Expand")) {
    x = x->producer->in(0);
  }
  return Known(x) == 0;
}

// ONNX's LSTM has no projection, so this one is a loop.
Layer ProjectedDirection(const Layer& in, Tensor lengths, const Cell& cell, bool backwards) {
  Tensor gates = MatMul(in.x, SwapAxes(cell.input_weight, 0, 1));
  if (cell.input_bias) gates = gates + (cell.input_bias + cell.state_bias);
  const Tensor times = Range(Size(in.x, 0));
  const Tensor state_weight = SwapAxes(cell.state_weight, 0, 1),
               projection = SwapAxes(cell.projection, 0, 1);
  const auto ordered = [&](Tensor it) { return backwards ? Flip(it, 0) : it; };
  const Tensors out =
      Scan({in.h, in.c}, {ordered(gates), ordered(times)}, [&](const Tensors& now) -> Tensors {
        const Tensors gate = Ops("Split", {now[2] + MatMul(now[0], state_weight)},
                                 {{"axis", 1}, {"num_outputs", 4}}, 4);
        const auto opened = [&](int i) { return Op("Sigmoid", {gate[i]}); };
        const Tensor c = opened(1) * now[1] + opened(0) * Op("Tanh", {gate[2]});
        const Tensor h = MatMul(opened(3) * Op("Tanh", {c}), projection);
        if (!lengths) return {h, c, h};
        const Tensor real = Unsqueeze(Less(now[3], Cast(lengths, DType::kInt64)), {1});
        return {Where(real, h, now[0]), Where(real, c, now[1]), Where(real, h, 0)};
      });
  return {ordered(out[2]), out[0], out[1]};
}

Layer ProjectedLayer(const Layer& in, Tensor lengths, const std::vector<Cell>& cells) {
  Tensors x, h, c;
  for (int64_t i = 0; i < std::ssize(cells); ++i) {
    const Layer out = ProjectedDirection({in.x, Select(in.h, 0, i), Select(in.c, 0, i)}, lengths,
                                         cells[i], i == 1);
    x.push_back(out.x);
    h.push_back(out.h);
    c.push_back(out.c);
  }
  return {Concat(x, 2), Stack(h, 0), Stack(c, 0)};
}

Layer RunLayer(const std::string& mode, const Layer& in, Tensor lengths,
               const std::vector<Cell>& cells) {
  if (cells[0].projection) return ProjectedLayer(in, lengths, cells);
  const int64_t units = cells[0].state_weight.dim(1).fixed, directions = std::ssize(cells);
  Tensors input_weights, state_weights, biases;
  for (const Cell& cell : cells) {
    const auto reorder = [&](Tensor it) { return InOnnxOrder(it, mode, units); };
    input_weights.push_back(reorder(cell.input_weight));
    state_weights.push_back(reorder(cell.state_weight));
    if (cell.input_bias)
      biases.push_back(Concat({reorder(cell.input_bias), reorder(cell.state_bias)}, 0));
  }
  Attributes attributes = {{"hidden_size", units},
                           {"direction", directions == 2 ? "bidirectional" : "forward"}};
  if (mode == "GRU") attributes.push_back({"linear_before_reset", 1});
  if (mode == "RNN_RELU")
    attributes.push_back({"activations", std::vector<std::string>(directions, "Relu")});
  const Tensors out =
      Ops(mode.starts_with("RNN") ? "RNN" : mode,
          {in.x, Stack(input_weights, 0), Stack(state_weights, 0),
           biases.empty() ? Tensor() : Stack(biases, 0), Cast(lengths, DType::kInt32),
           IsZeros(in.h) ? Tensor() : in.h, IsZeros(in.c) ? Tensor() : in.c},
          attributes, mode == "LSTM" ? 3 : 2);
  // ONNX Runtime splits and joins the directions faster than it transposes them.
  const Tensor y = directions == 1
                       ? out[0]
                       : Concat(Ops("Split", {out[0]}, {{"axis", 1}, {"num_outputs", 2}}, 2), 3);
  return {Squeeze(y, {1}), out[1], mode == "LSTM" ? out[2] : Tensor()};
}

// Splits PyTorch's flat list of weights into `count` cells. Each has two matrices, perhaps two
// biases, and perhaps a projection, so an odd number of weights means that there is a projection.
std::vector<Cell> CellsOf(const Tensors& weights, int64_t count, bool has_biases) {
  const size_t each = weights.size() / count;
  std::vector<Cell> cells;
  for (size_t i = 0; i < weights.size(); i += each) {
    cells.push_back({weights[i], weights.at(i + 1), has_biases ? weights.at(i + 2) : Tensor(),
                     has_biases ? weights.at(i + 3) : Tensor(),
                     each % 2 ? weights[i + each - 1] : Tensor()});
  }
  return cells;
}

Tensors RunStack(const Call& call, const std::string& mode) {
  const int64_t layers = call.Int("num_layers"), directions = 1 + call.Flag("bidirectional");
  const std::vector<Cell> cells =
      CellsOf(call.List("params"), layers * directions, call.Flag("has_biases"));
  const Tensors states = call.List("hx");
  const auto time_major = [&](Tensor it) {
    return call.Flag("batch_first") ? SwapAxes(it, 0, 1) : it;
  };
  Tensor x = time_major(call.Get("input"));
  Tensors h, c;
  for (int64_t first = 0; first < layers * directions; first += directions) {
    if (first > 0 && call.Flag("train") && call.Float("dropout") > 0) {
      x = Op("Dropout",
             {x, call.Get("dropout", DType::kFloat32), call.builder.Scalar(DType::kBool, 1)});
    }
    const auto own = [&](size_t i) {
      return i < states.size() ? Slice(states[i], 0, first, first + directions) : Tensor();
    };
    const Layer out = RunLayer(mode, {x, own(0), own(1)}, call.Get("lengths"),
                               {cells.begin() + first, cells.begin() + first + directions});
    x = out.x;
    h.push_back(out.h);
    c.push_back(out.c);
  }
  return {time_major(x), Concat(h, 0), mode == "LSTM" ? Concat(c, 0) : Tensor()};
}

Tensors CairnLayer(Call& c) {
  const Tensors weights = c.List("weights");
  const int64_t directions = 1 + c.Flag("bidirectional");
  const Layer in{c.Get("input"), c.Get("initial_h"), c.Get("initial_c")};
  const Layer out = RunLayer("LSTM", in, c.Get("lengths"),
                             CellsOf(weights, directions, std::ssize(weights) == 4 * directions));
  // An empty sequence keeps its state, which ONNX Runtime would clear.
  const auto last = [&](Tensor state, Tensor initial) {
    return initial ? Where(Unsqueeze(Equal(c.Get("lengths"), 0), {1}), initial, state) : state;
  };
  return {out.x, last(out.c, in.c), last(out.h, in.h)};
}

}  // namespace

void AddRecurrent(Dispatcher& t) {
  for (const auto& [name, mode] : {std::pair{"lstm.input", "LSTM"},
                                   {"gru.input", "GRU"},
                                   {"rnn_tanh.input", "RNN_TANH"},
                                   {"rnn_relu.input", "RNN_RELU"}}) {
    t.Add(name, "input hx params has_biases num_layers dropout train bidirectional batch_first",
          [mode](Call& c) { return RunStack(c, mode); });
  }
  t.Add("cairn_capture::rnn",
        "mode input lengths hx params has_biases num_layers dropout train bidirectional",
        [](Call& c) { return RunStack(c, c.Text("mode")); });
  t.Add("cairn::lstm_layer cairn::lstm_layer_with_state",
        "input lengths weights bidirectional initial_c initial_h", CairnLayer);
}

}  // namespace cairn::exporter

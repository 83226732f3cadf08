#include <vector>

#include "ops/bindings/block_sparse_ops.h"
#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

// Which operator it is: what it reads, and which final states it returns after the output.
struct Variant {
  LstmProblem (*read)(Call&);
  LstmGradients (*gradients)(Call&, const LstmProblem&);
  int final_states;  // c, then h.
  bool states_by_direction = false;
};

template <const Variant& kVariant>
void Forward(Call& call) {
  const LstmProblem problem = kVariant.read(call);
  const int64_t directions = std::ssize(problem.directions);
  Shape state = {problem.batch, problem.hidden};
  if (kVariant.states_by_direction) state.insert(state.begin(), directions);
  LstmResults results{.output =
                          call.NewFloats({problem.frames, problem.batch, problem.output_size()})};
  if (kVariant.final_states > 0) results.final_c = call.NewFloats(state);
  if (kVariant.final_states > 1) results.final_h = call.NewFloats(state);
  if (call.BackwardFollows()) results.saved = call.NewFloats({problem.saved_size()});
  call.backend().LstmForward(problem, results);
}

template <const Variant& kVariant>
void Backward(Call& call) {
  const LstmProblem problem = kVariant.read(call);
  LstmGradients gradients = kVariant.gradients(call, problem);
  gradients.output = call.ResultGradient(0);
  if (kVariant.final_states > 0) gradients.final_c = call.ResultGradient(1);
  if (kVariant.final_states > 1) gradients.final_h = call.ResultGradient(2);
  call.backend().LstmBackward(
      problem, {.output = call.Result(0), .saved = call.Result(1 + kVariant.final_states)},
      gradients);
}

LstmProblem ReadInput(Call& call, Name name) {
  const Array input = call.Floats(name, {kAny, kAny, kAny});
  Require(input.shape[2] > 0, name.Text(), " needs at least one feature");
  return {.frames = input.shape[0],
          .batch = input.shape[1],
          .input_size = input.shape[2],
          .input = input.data};
}

// ---- Layers with nn.LSTM's weights.

const float* MaskFromLengths(Call& call, const LstmProblem& problem) {
  const int32_t* lengths =
      ReadLengths(call, "lengths", problem.batch, problem.frames, "the frames of input");
  float* mask = call.backend().Scratch<float>(problem.frames * problem.batch);
  call.backend().MaskFromLengths(lengths, problem.frames, problem.batch, mask);
  return mask;
}

LstmProblem ReadLayer(Call& call) {
  LstmProblem problem = ReadInput(call, "input");
  const int64_t directions = call.Bool("bidirectional") ? 2 : 1;
  Require(call.ListSize("weights") == 4 * directions, "weights has ", call.ListSize("weights"),
          " tensors but needs ", 4 * directions, ": w_ih, w_hh, b_ih and b_hh for each direction");
  const int64_t hidden = problem.hidden = call.Floats({"weights", 1}, {kAny, kAny}).shape[1];
  Require(hidden > 0, "weights needs a hidden size of at least 1");
  problem.mask = MaskFromLengths(call, problem);
  for (int64_t d = 0; d < directions; ++d) {
    const auto transposed = [&](int64_t element, int64_t columns) {
      const float* data = call.Floats({"weights", 4 * d + element}, {4 * hidden, columns}).data;
      return ConstMatrix{data, 4 * hidden, columns}.Transposed();
    };
    problem.directions.push_back(
        {.input_weights = transposed(0, problem.input_size),
         .recurrent_weights = transposed(1, hidden),
         .bias = call.Floats({"weights", 4 * d + 2}, {4 * hidden}).data,
         .second_bias = call.Floats({"weights", 4 * d + 3}, {4 * hidden}).data,
         .step = d == 0 ? 1 : -1});
  }
  return problem;
}

LstmGradients LayerGradients(Call& call, const LstmProblem& problem) {
  LstmGradients gradients{.input = call.Gradient("input")};
  for (int64_t d = 0; d < std::ssize(problem.directions); ++d) {
    const auto transposed = [&](int64_t element, int64_t columns) {
      return Matrix{call.Gradient({"weights", 4 * d + element}), 4 * problem.hidden, columns}
          .Transposed();
    };
    gradients.directions.push_back({.input_weights = transposed(0, problem.input_size),
                                    .recurrent_weights = transposed(1, problem.hidden),
                                    .bias = call.Gradient({"weights", 4 * d + 2}),
                                    .second_bias = call.Gradient({"weights", 4 * d + 3})});
  }
  return gradients;
}

// Gives each direction its part of a (directions, batch, hidden) array.
template <typename Direction, typename T>
void ShareOut(T* states, const LstmProblem& problem, std::vector<Direction>& directions,
              T* Direction::* member) {
  for (int64_t d = 0; states && d < std::ssize(directions); ++d) {
    directions[d].*member = states + d * problem.batch * problem.hidden;
  }
}

LstmProblem ReadLayerWithState(Call& call) {
  LstmProblem problem = ReadLayer(call);
  const Shape shape = {std::ssize(problem.directions), problem.batch, problem.hidden};
  ShareOut(call.Floats("initial_c", shape).data, problem, problem.directions,
           &LstmDirection::initial_c);
  ShareOut(call.Floats("initial_h", shape).data, problem, problem.directions,
           &LstmDirection::initial_h);
  return problem;
}

LstmGradients LayerWithStateGradients(Call& call, const LstmProblem& problem) {
  LstmGradients gradients = LayerGradients(call, problem);
  ShareOut(call.Gradient("initial_c"), problem, gradients.directions,
           &LstmDirectionGradients::initial_c);
  ShareOut(call.Gradient("initial_h"), problem, gradients.directions,
           &LstmDirectionGradients::initial_h);
  return gradients;
}

// ---- RETURNN's cells.

LstmDirection& AddCell(Call& call, LstmProblem& problem, Name mask, Name initial_c) {
  problem.gates = kReturnnGates;
  problem.mask = call.Mask(mask, {problem.frames, problem.batch}).data;
  LstmDirection& direction = problem.directions.emplace_back();
  direction.initial_c = call.Floats(initial_c, {problem.batch, problem.hidden}).data;
  return direction;
}

void ReadVisits(Call& call, const LstmProblem& problem, LstmDirection& direction) {
  direction.initial_h = call.Floats("initial_h", {problem.batch, problem.hidden}).data;
  direction.start = call.Int("start");
  direction.step = call.Int("step");
  Require(direction.step != 0 && direction.step == static_cast<int32_t>(direction.step), "step is ",
          direction.step, " but must be a 32-bit number other than 0");
  Require(direction.start == 0 || (direction.start > 0 && direction.start < problem.frames),
          "start is ", direction.start, " but there are ", problem.frames, " frames");
}

// For the cells whose input is the pre-activation.
LstmProblem ReadProjected(Call& call, Name input, Name mask, Name initial_c) {
  LstmProblem problem = ReadInput(call, input);
  Require(problem.input_size % 4 == 0, input.Text(), " has ", problem.input_size,
          " features but needs four for each hidden unit");
  const int64_t hidden = problem.hidden = problem.input_size / 4;
  problem.projects_input = false;
  problem.forget_bias = call.Real("forget_bias");
  LstmDirection& direction = AddCell(call, problem, mask, initial_c);
  if (!call.Has("rec_layout")) {
    direction.recurrent_weights = {call.Floats("rec_weights", {hidden, 4 * hidden}).data, hidden,
                                   4 * hidden};
    return problem;
  }
  const BlockSparseMatrix sparse = ReadBlockSparse(call, "rec_weights", "rec_layout");
  Require(sparse.block_rows * sparse.block_size == hidden &&
              sparse.block_columns == 4 * sparse.block_rows,
          "rec_layout, with blocks of ", sparse.block_size, ", must cover ", hidden, " by ",
          4 * hidden);
  direction.sparse_weights = sparse;
  return problem;
}

LstmGradients ProjectedGradients(Call& call, const LstmProblem& problem, Name input,
                                 Name initial_c) {
  LstmDirectionGradients wanted{.initial_c = call.Gradient(initial_c),
                                .initial_h = call.Gradient("initial_h")};
  if (problem.directions[0].sparse_weights) {
    wanted.sparse_blocks = call.Gradient("rec_weights");
  } else {
    wanted.recurrent_weights = {call.Gradient("rec_weights"), problem.hidden, 4 * problem.hidden};
  }
  return {.input = call.Gradient(input), .directions = {wanted}};
}

LstmProblem ReadCell(Call& call) {
  LstmProblem problem = ReadProjected(call, "z", "i", "initial_state");
  problem.masked_frame_clears_h = true;
  return problem;
}

LstmGradients CellGradients(Call& call, const LstmProblem& problem) {
  return ProjectedGradients(call, problem, "z", "initial_state");
}

LstmProblem ReadCell2(Call& call) {
  LstmProblem problem = ReadProjected(call, "inputs", "index", "initial_c");
  ReadVisits(call, problem, problem.directions[0]);
  return problem;
}

LstmGradients Cell2Gradients(Call& call, const LstmProblem& problem) {
  return ProjectedGradients(call, problem, "inputs", "initial_c");
}

// One matrix holds the input's rows and then the recurrent ones.
template <typename Direction, typename T>
void SplitWeights(T* weights, const LstmProblem& problem, Direction& direction) {
  if (!weights) return;
  const MatrixView<T> all{weights, problem.input_size + problem.hidden, 4 * problem.hidden};
  direction.input_weights = all.Rows(0, problem.input_size);
  direction.recurrent_weights = all.Rows(problem.input_size, problem.hidden);
}

LstmProblem ReadLowMemoryCell(Call& call) {
  LstmProblem problem = ReadInput(call, "x");
  const Array bias = call.Floats("b", {kAny});
  Require(bias.size() > 0 && bias.size() % 4 == 0, "b has ", bias.size(),
          " entries but needs four for each hidden unit");
  problem.hidden = bias.size() / 4;
  problem.masked_frame_clears_h = problem.low_memory = true;
  LstmDirection& direction = AddCell(call, problem, "i", "initial_state");
  direction.bias = bias.data;
  SplitWeights(call.Floats("weights", {problem.input_size + problem.hidden, bias.size()}).data,
               problem, direction);
  ReadVisits(call, problem, direction);
  return problem;
}

LstmGradients LowMemoryCellGradients(Call& call, const LstmProblem& problem) {
  LstmDirectionGradients wanted{.bias = call.Gradient("b"),
                                .initial_c = call.Gradient("initial_state"),
                                .initial_h = call.Gradient("initial_h")};
  SplitWeights(call.Gradient("weights"), problem, wanted);
  return {.input = call.Gradient("x"), .directions = {wanted}};
}

constexpr Variant kLayer = {ReadLayer, LayerGradients, 0};
constexpr Variant kLayerWithState = {ReadLayerWithState, LayerWithStateGradients, 2, true};
constexpr Variant kCell = {ReadCell, CellGradients, 1};
constexpr Variant kLowMemoryCell = {ReadLowMemoryCell, LowMemoryCellGradients, 1};
constexpr Variant kCell2 = {ReadCell2, Cell2Gradients, 2};

template <const Variant& kVariant>
Operator Define(const char* schema, std::vector<std::string_view> differentiable) {
  return {schema,
          Forward<kVariant>,
          UnderAutocast::kLowerPrecision,
          Backward<kVariant>,
          std::move(differentiable),
          1 + kVariant.final_states};
}

}  // namespace

std::vector<Operator> LstmOperators() {
  return {
      Define<kLayer>("lstm_layer(Tensor input, Tensor lengths, Tensor[] weights, bool "
                     "bidirectional) -> Tensor",
                     {"input", "weights"}),
      Define<kLayerWithState>("lstm_layer_with_state(Tensor input, Tensor lengths, Tensor[] "
                              "weights, bool bidirectional, Tensor? initial_c=None, Tensor? "
                              "initial_h=None) -> (Tensor, Tensor, Tensor)",
                              {"input", "weights", "initial_c", "initial_h"}),
      Define<kCell>("lstm(Tensor z, Tensor rec_weights, Tensor i, Tensor? initial_state=None, "
                    "float forget_bias=0., Tensor? rec_layout=None) -> (Tensor, Tensor)",
                    {"z", "rec_weights", "initial_state"}),
      Define<kLowMemoryCell>(
          "lstm_low_mem(Tensor x, Tensor weights, Tensor b, Tensor i, Tensor? initial_state=None, "
          "Tensor? initial_h=None, int start=0, int step=1) -> (Tensor, Tensor)",
          {"x", "weights", "b", "initial_state", "initial_h"}),
      Define<kCell2>("lstm2(Tensor inputs, Tensor rec_weights, Tensor index, Tensor? "
                     "initial_c=None, Tensor? initial_h=None, int start=0, int step=1, float "
                     "forget_bias=0., Tensor? rec_layout=None) -> (Tensor, Tensor, Tensor)",
                     {"inputs", "rec_weights", "initial_c", "initial_h"}),
  };
}

}  // namespace cairn::ops

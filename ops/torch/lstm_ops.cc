#include <algorithm>
#include <vector>

#include "ops/kernels/lstm.h"
#include "ops/kernels/require.h"
#include "ops/torch/backend.h"
#include "ops/torch/call.h"

namespace cairn::ops {
namespace {

LstmProblem ReadInput(Call& call, Name name) {
  const Array input = call.Floats(name, {kAny, kAny, kAny});
  return {.frames = input.shape[0],
          .batch = input.shape[1],
          .input_size = input.shape[2],
          .input = input.data};
}

const float* MaskFromLengths(Call& call, const LstmProblem& problem) {
  const int32_t* lengths = call.HostInts("lengths", {problem.batch}).data;
  RequireLengths("lengths", lengths, problem.batch, problem.frames, "the frames of input");
  std::vector<float> mask(problem.frames * problem.batch);
  for (int64_t b = 0; b < problem.batch; ++b) {
    for (int64_t t = 0; t < lengths[b]; ++t) mask[t * problem.batch + b] = 1;
  }
  return call.backend().Upload(mask);
}

LstmProblem ReadLayer(Call& call) {
  LstmProblem problem = ReadInput(call, "input");
  const int64_t directions = call.Bool("bidirectional") ? 2 : 1;
  Require(call.ListSize("weights") == 4 * directions, "weights has ", call.ListSize("weights"),
          " tensors but needs ", 4 * directions, ": w_ih, w_hh, b_ih and b_hh for each direction");
  const int64_t hidden = problem.hidden = call.Floats({"weights", 1}, {kAny, kAny}).shape[1];
  Require(hidden > 0 && problem.input_size > 0, "input and weights need sizes of at least 1");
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

void LayerForward(Call& call) {
  const LstmProblem problem = ReadLayer(call);
  LstmResults results{.output =
                          call.NewFloats({problem.frames, problem.batch, problem.output_size()})};
  if (call.BackwardFollows()) results.saved = call.NewFloats({problem.saved_size()});
  call.backend().LstmForward(problem, results);
}

void LayerBackward(Call& call) {
  const LstmProblem problem = ReadLayer(call);
  LstmGradients gradients{.output = call.ResultGradient(0), .input = call.Gradient("input")};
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
  call.backend().LstmBackward(problem, {.output = call.Result(0), .saved = call.Result(1)},
                              gradients);
}

}  // namespace

std::vector<Operator> LstmOperators() {
  return {
      {"lstm_layer(Tensor input, Tensor lengths, Tensor[] weights, bool bidirectional) -> Tensor",
       LayerForward,
       LayerBackward,
       {"input", "weights"}},
  };
}

}  // namespace cairn::ops

#include <string>

#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

Pooling ReadPooling(Call& call) {
  const std::string name = call.Text("pooling");
  if (name == "max") return Pooling::kMax;
  if (name == "average") return Pooling::kAverage;
  if (name == "weighted") return Pooling::kWeighted;
  Require(name == "last", "pooling is '", name, "' but must be last, max, average or weighted");
  return Pooling::kLast;
}

bool ContinuesDecoding(Call& call, const Lstm2dProblem& p) {
  Require(call.Has("iteration") || !call.Has("previous_output"),
          "previous_output is used only with iteration; pass 1 or more to decode the next row");
  if (!call.Has("iteration") || p.batch == 0) return false;
  const float* iterations = call.HostMask("iteration", {p.batch}).data;
  const int64_t later =
      std::count_if(iterations, iterations + p.batch, [](float row) { return row >= 1; });
  if (later == 0) return false;
  Require(later == p.batch,
          "iteration is 0 for some sequences and more for others; decode them apart");
  Require(p.target_steps == 1, "iteration is 1 or more, which decodes one row, but target has ",
          p.target_steps, " steps");
  Require(call.Has("previous_state") && call.Has("previous_output"),
          "iteration is 1 or more, which needs previous_state and previous_output");
  return true;
}

Lstm2dProblem ReadProblem(Call& call) {
  const Array source = call.Floats("source", {kAny, kAny, kAny});
  const Array target = call.Floats("target", {kAny, source.shape[1], kAny});
  Lstm2dProblem p{.source_steps = source.shape[0],
                  .target_steps = target.shape[0],
                  .batch = source.shape[1],
                  .source_size = source.shape[2],
                  .target_size = target.shape[2],
                  .hidden = call.Floats("V_h", {kAny, kAny}).shape[0],
                  .source = source.data,
                  .target = target.data,
                  .pooling = ReadPooling(call),
                  .mask_padding = call.Bool("mask_padding")};
  Require(p.hidden > 0, "V_h needs a hidden size of at least 1");
  Require(call.Has("W_att") == (p.pooling == Pooling::kWeighted),
          "W_att must be given if, and only if, pooling is 'weighted'");
  p.source_mask = call.Mask("src_mask", {p.source_steps, p.batch}).data;
  p.horizontal_weights = call.Floats("V_h", {p.hidden, 5 * p.hidden}).data;
  p.vertical_weights = call.Floats("V_v", {p.hidden, 5 * p.hidden}).data;
  p.input_weights = call.Floats("W", {p.source_size + p.target_size, 5 * p.hidden}).data;
  p.attention_weights = call.Floats("W_att", {p.target_size, p.hidden}).data;
  p.previous_state = call.Floats("previous_state", {1, p.source_steps, p.batch, 5 * p.hidden}).data;
  const Array previous_output =
      call.Floats("previous_output", {1, p.source_steps, p.batch, p.hidden});
  if (ContinuesDecoding(call, p)) p.previous_output = previous_output.data;
  return p;
}

void Forward(Call& call) {
  const Lstm2dProblem p = ReadProblem(call);
  const auto new_grid = [&](int64_t width) {
    return call.NewFloats({p.target_steps, p.source_steps, p.batch, width});
  };
  call.backend().Lstm2dForward(
      p, {.pooled = call.NewFloats({p.target_steps, p.batch, p.hidden}),
          .grid = new_grid(p.hidden),
          .state = new_grid(5 * p.hidden),
          .candidates = call.BackwardFollows() ? new_grid(p.hidden) : nullptr});
}

void Backward(Call& call) {
  call.backend().Lstm2dBackward(ReadProblem(call),
                                {call.Result(0), call.Result(1), call.Result(2), call.Result(3)},
                                {.pooled = call.ResultGradient(0),
                                 .grid = call.ResultGradient(1),
                                 .source = call.Gradient("source"),
                                 .target = call.Gradient("target"),
                                 .input_weights = call.Gradient("W"),
                                 .horizontal_weights = call.Gradient("V_h"),
                                 .vertical_weights = call.Gradient("V_v"),
                                 .attention_weights = call.Gradient("W_att")});
}

}  // namespace

std::vector<Operator> Lstm2dOperators() {
  return {
      {"lstm_2d(Tensor source, Tensor target, Tensor src_mask, Tensor V_h, Tensor V_v, Tensor W, "
       "Tensor? W_att=None, Tensor? previous_state=None, Tensor? previous_output=None, Tensor? "
       "iteration=None, str pooling='last', bool mask_padding=False) -> (Tensor, Tensor, Tensor)",
       Forward,
       UnderAutocast::kLowerPrecision,
       Backward,
       {"source", "target", "V_h", "V_v", "W", "W_att"},
       2}};
}

}  // namespace cairn::ops

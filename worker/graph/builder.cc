#include "worker/graph/builder.h"

#include <cmath>

namespace cairn::graph {

using Start = Weight::Start;

Value Builder::Call(std::string op, List arguments) {
  const Value result = graph_.NewValue();
  graph_.nodes.push_back({std::move(op), std::move(arguments), {result}, scope_});
  return result;
}

Value Builder::AddWeight(const std::string& name, std::vector<int64_t> shape, Start start,
                         double scale, bool trainable) {
  const Value value = graph_.NewValue();
  graph_.weights.push_back({scope_ + "." + name, std::move(shape), start, scale, trainable, value});
  return value;
}

Value Builder::Range(Argument start, Argument end, int step, formats::DType dtype) {
  return Call("aten::arange.start_step",
              {std::move(start), std::move(end), step, dtype, None{}, RunDevice{}});
}

Value Builder::Dropout(Value x, double rate) {
  return InTraining(rate) > 0 ? Call("aten::dropout", {x, rate, true}) : x;
}

List Builder::LinearWeights(const std::string& name, int64_t inputs, int64_t outputs, bool bias) {
  const double bound = 1 / std::sqrt(inputs);
  List weights = {AddWeight(name + "weight", {outputs, inputs}, Start::kUniform, bound)};
  if (bias) weights.emplace_back(AddWeight(name + "bias", {outputs}, Start::kUniform, bound));
  return weights;
}

Value Builder::Linear(const std::string& name, Value x, int64_t inputs, int64_t outputs,
                      bool bias) {
  List arguments = LinearWeights(name, inputs, outputs, bias);
  arguments.insert(arguments.begin(), x);
  return Call("aten::linear", std::move(arguments));
}

List Builder::LstmWeights(int64_t inputs, int64_t units, bool bidirectional) {
  List weights;
  for (int direction = 0; direction <= bidirectional; ++direction) {
    const auto add = [&](const std::string& name, std::vector<int64_t> shape) {
      weights.emplace_back(AddWeight(name + (direction == 0 ? "_l0" : "_l0_reverse"),
                                     std::move(shape), Start::kUniform, 1 / std::sqrt(units)));
    };
    add("weight_ih", {4 * units, inputs});
    add("weight_hh", {4 * units, units});
    add("bias_ih", {4 * units});
    add("bias_hh", {4 * units});
  }
  return weights;
}

Value Builder::LayerNorm(const std::string& name, Value x, int64_t dim, NormUse use) {
  const Value weight = AddWeight(name + "weight", {dim}, Start::kConstant, 1);
  const Value bias = AddWeight(name + "bias", {dim}, Start::kConstant, 0);
  const bool applies_silu = use == NormUse::kSiluThenProducts;
  if (form_ != Form::kPortable)
    return Call("fused::layer_norm", {x, weight, bias, use != NormUse::kAnything, applies_silu});
  x = Call("aten::layer_norm", {x, List{dim}, weight, bias});
  return applies_silu ? Call("aten::silu", {x}) : x;
}

Value Builder::BatchNorm(const std::string& name, Value x, int64_t dim, Value padding) {
  constexpr double kMomentum = 0.1, kEpsilon = 1e-5;
  const Value weight = AddWeight(name + "weight", {dim}, Start::kConstant, 1);
  const Value bias = AddWeight(name + "bias", {dim}, Start::kConstant, 0);
  const Value mean = AddWeight(name + "running_mean", {dim}, Start::kConstant, 0, false);
  const Value variance = AddWeight(name + "running_var", {dim}, Start::kConstant, 1, false);
  const Value rows = Reshape(x, {-1, dim});
  const Value normalized =
      form_ == Form::kTraining
          ? Call("fused::batch_norm",
                 {rows, padding, weight, bias, mean, variance, kMomentum, kEpsilon})
          : Call("aten::batch_norm", {rows, weight, bias, mean, variance, /*training=*/false,
                                      kMomentum, kEpsilon, /*cudnn_enabled=*/true});
  return Call("aten::reshape_as", {normalized, x});
}

Value Builder::PaddingMask(Value lengths, Value time) {
  return Call("aten::ge.Tensor",
              {Range(0, time, 1, formats::DType::kInt64), Call("aten::unsqueeze", {lengths, 1})});
}

Value Builder::DivideRoundingUp(Value lengths, int64_t divisor) {
  return Call("aten::div.Scalar_mode",
              {Call("aten::add.Scalar", {lengths, divisor - 1}), divisor, "floor"});
}

}  // namespace cairn::graph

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
  return training_ && rate > 0 ? Call("aten::dropout", {x, rate, true}) : x;
}

Value Builder::Linear(const std::string& name, Value x, int64_t inputs, int64_t outputs,
                      bool bias) {
  const double bound = 1 / std::sqrt(inputs);
  List arguments = {x, AddWeight(name + "weight", {outputs, inputs}, Start::kUniform, bound)};
  if (bias) arguments.emplace_back(AddWeight(name + "bias", {outputs}, Start::kUniform, bound));
  return Call("aten::linear", std::move(arguments));
}

Value Builder::LayerNorm(const std::string& name, Value x, int64_t dim) {
  return Call("aten::layer_norm",
              {x, List{dim}, AddWeight(name + "weight", {dim}, Start::kConstant, 1),
               AddWeight(name + "bias", {dim}, Start::kConstant, 0)});
}

Value Builder::BatchNorm(const std::string& name, Value x, int64_t dim, Value padding) {
  const auto normalize = [&](Value rows) {
    return Call("aten::batch_norm",
                {rows, AddWeight(name + "weight", {dim}, Start::kConstant, 1),
                 AddWeight(name + "bias", {dim}, Start::kConstant, 0),
                 AddWeight(name + "running_mean", {dim}, Start::kConstant, 0, false),
                 AddWeight(name + "running_var", {dim}, Start::kConstant, 1, false), training_,
                 /*momentum=*/0.1, /*eps=*/1e-5, /*cudnn_enabled=*/true});
  };
  const Value rows = Reshape(x, {-1, dim});
  if (!training_) return Call("aten::reshape_as", {normalize(rows), x});
  const Value is_real = Call("aten::logical_not", {Reshape(padding, {-1})});
  const Value places = Reshape(Call("aten::nonzero", {is_real}), {-1});
  const Value real = normalize(Call("aten::index_select", {rows, 0, places}));
  return Call("aten::reshape_as", {Call("aten::index_copy", {rows, 0, places, real}), x});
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

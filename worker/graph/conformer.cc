// The Conformer block (Gulati et al., 2020), with Transformer-XL's relative positions.
#include <cmath>
#include <limits>

#include "worker/graph/builder.h"

namespace cairn::graph {
namespace {

using Start = Weight::Start;

Value FeedForward(Builder& b, const std::string& name, const ConformerOptions& options, Value x) {
  x = b.LayerNorm(name + "norm.", x, options.dim);
  x = b.Linear(name + "expand.", x, options.dim, options.feed_forward_dim);
  x = b.Dropout(b.Call("aten::silu", {x}), options.dropout);
  return b.Linear(name + "project.", x, options.feed_forward_dim, options.dim);
}

// From a score for each query and distance, [batch, heads, time, 2 time], to one for each query and
// key. Reading the rows one element shorter shifts each against the one before.
Value DistancesToKeys(Builder& b, Value scores, Value batch, int64_t heads, Value time) {
  const Value row = b.Call("size::sub", {b.Size(scores, 3), 1});
  const Value shifted =
      b.Call("aten::narrow", {b.Reshape(scores, {batch, heads, -1}), 2,
                              b.Call("size::sub", {time, 1}), b.Call("size::mul", {time, row})});
  return b.Call("aten::narrow", {b.Reshape(shifted, {batch, heads, time, row}), 3, 0, time});
}

Value Attention(Builder& b, const std::string& name, const ConformerOptions& options, Value x,
                Value padding, Value positions) {
  const int64_t dim = options.dim, heads = options.heads, head_dim = dim / heads;
  const Value batch = b.Size(x, 0), time = b.Size(x, 1);
  x = b.LayerNorm(name + "norm.", x, dim);
  const auto project = [&](const char* part) {
    return b.Transpose(
        b.Reshape(b.Linear(name + part, x, dim, dim), {batch, time, heads, head_dim}), 1, 2);
  };
  const Value query = project("query."), key = project("key."), value = project("value.");
  const auto biased_query = [&](const char* bias) {
    const Value sum =
        b.Add(query, b.AddWeight(name + bias, {heads, 1, head_dim}, Start::kConstant, 0));
    return b.Call("aten::mul.Scalar", {sum, 1 / std::sqrt(head_dim)});
  };
  const Value distances = b.Call(
      "aten::permute",
      {b.Reshape(b.Linear(name + "position.", positions, dim, dim, false), {-1, heads, head_dim}),
       List{1, 2, 0}});
  const Value by_content =
      b.Call("aten::matmul", {biased_query("content_bias"), b.Transpose(key, 2, 3)});
  const Value by_distance = b.Call("aten::matmul", {biased_query("position_bias"), distances});
  Value scores = b.Add(by_content, DistancesToKeys(b, by_distance, batch, heads, time));
  scores = b.Call("aten::masked_fill.Scalar", {scores, b.Reshape(padding, {batch, 1, 1, time}),
                                               -std::numeric_limits<double>::infinity()});
  const Value weights =
      b.Dropout(b.Call("aten::softmax.int", {scores, -1}), options.attention_dropout);
  const Value mixed = b.Transpose(b.Call("aten::matmul", {weights, value}), 1, 2);
  return b.Linear(name + "output.", b.Reshape(mixed, {batch, time, dim}), dim, dim);
}

Value Convolution(Builder& b, const std::string& name, const ConformerOptions& options, Value x,
                  Value padding) {
  const int64_t dim = options.dim, kernel = options.kernel_size;
  x = b.Linear(name + "expand.", b.LayerNorm(name + "norm.", x, dim), dim, 2 * dim);
  x = b.Call("aten::masked_fill.Scalar",
             {b.Call("aten::glu", {x, -1}), b.Call("aten::unsqueeze", {padding, 2}), 0});
  const double bound = 1 / std::sqrt(kernel);
  x = b.Call("aten::conv1d",
             {b.Transpose(x, 1, 2),
              b.AddWeight(name + "depthwise.weight", {dim, 1, kernel}, Start::kUniform, bound),
              b.AddWeight(name + "depthwise.bias", {dim}, Start::kUniform, bound),
              /*stride=*/List{1}, /*padding=*/List{kernel / 2}, /*dilation=*/List{1}, dim});
  x = b.Transpose(x, 1, 2);
  x = options.batch_norm ? b.BatchNorm(name + "inner_norm.", x, dim, padding)
                         : b.LayerNorm(name + "inner_norm.", x, dim);
  return b.Linear(name + "project.", b.Call("aten::silu", {x}), dim, dim);
}

}  // namespace

Value RelativePositions(Builder& b, Value time, int64_t dim) {
  constexpr auto kFloat = formats::DType::kFloat32;
  const Value distances =
      b.Range(b.Call("size::sub", {time, 1}), b.Call("size::sub", {-1, time}), -1, kFloat);
  const Value frequencies =
      b.Call("aten::exp",
             {b.Call("aten::mul.Scalar", {b.Range(0, dim, 2, kFloat), -std::log(1e4) / dim})});
  const Value angles =
      b.Call("aten::mul.Tensor", {b.Call("aten::unsqueeze", {distances, 1}), frequencies});
  return b.Call("aten::cat",
                {List{b.Call("aten::sin", {angles}), b.Call("aten::cos", {angles})}, 1});
}

Value ConformerBlock(Builder& b, const std::string& name, const ConformerOptions& options, Value x,
                     Value padding, Value positions) {
  const auto add = [&](Value branch, double share) {
    x = b.Call("aten::add.Tensor", {x, b.Dropout(branch, options.dropout), share});
  };
  add(FeedForward(b, name + "feed_forward1.", options, x), 0.5);
  add(Attention(b, name + "attention.", options, x, padding, positions), 1);
  add(Convolution(b, name + "convolution.", options, x, padding), 1);
  add(FeedForward(b, name + "feed_forward2.", options, x), 0.5);
  return b.LayerNorm(name + "norm.", x, options.dim);
}

}  // namespace cairn::graph

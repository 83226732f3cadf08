#include "worker/graph/block_parts.h"

#include <cmath>
#include <numeric>

namespace cairn::graph {
namespace {

Value Angles(Builder& b, Value positions, int64_t dim) {
  const Value frequencies = b.Call(
      "aten::exp", {b.Call("aten::mul.Scalar",
                           {b.Range(0, dim, 2, formats::DType::kFloat32), -std::log(1e4) / dim})});
  return b.Call("aten::mul.Tensor", {b.Call("aten::unsqueeze", {positions, -1}), frequencies});
}

// The position of each key, counted from the first query.
Value KeyPlaces(Builder& b, Value time, const Past& past, formats::DType dtype) {
  return b.Range(b.Call("size::neg", {past.frames}), time, 1, dtype);
}

}  // namespace

int64_t BlockOptions::WidthStep() const { return rotary ? 2 * heads : std::lcm(2, heads); }

std::string BlockOptions::WidthRule() const {
  const std::string count = std::to_string(heads);
  return rotary ? "even in each of its " + count + " heads, for rotary positions"
                : "even and divisible by its " + count + " heads";
}

Value HiddenKeys(Builder& b, const Window& window, Value lengths, Value time,
                 const std::optional<Past>& past) {
  const Value batch = b.Size(lengths, 0);
  // A row that pads the batch has no frames.
  const Value padding = b.PaddingMask(b.Call("aten::clamp_min", {lengths, 1}), time);
  Value padded_keys = b.Reshape(padding, {batch, 1, 1, time});
  if (!window.is_limited()) return padded_keys;
  const Value queries = b.Range(0, time, 1, formats::DType::kInt64);
  const Value keys = past ? KeyPlaces(b, time, *past, formats::DType::kInt64) : queries;
  if (past) {
    const auto by_row = [&](Value it) { return b.Reshape(it, {-1, 1, 1, 1}); };
    padded_keys = b.Call(
        "aten::logical_or",
        {b.Call("aten::lt.Tensor", {keys, by_row(b.Call("aten::neg", {past->real}))}),
         b.Call("aten::ge.Tensor", {keys, by_row(b.Call("aten::clamp_min", {lengths, 1}))})});
  }
  const Value chunks = b.Call("aten::div.Scalar_mode", {queries, window.chunk, "floor"});
  const Value starts = b.Call("aten::mul.Scalar", {chunks, window.chunk});
  const Value from_start =
      b.Call("aten::sub.Tensor", {keys, b.Call("aten::unsqueeze", {starts, 1})});
  Value outside = b.Call("aten::ge.Scalar", {from_start, window.chunk});
  if (window.left_context) {
    outside = b.Call("aten::logical_or",
                     {outside, b.Call("aten::lt.Scalar", {from_start, -*window.left_context})});
  }
  // A query in the padding may have nothing else in its window, so it does see the padding.
  const Value real_queries = b.Reshape(b.Call("aten::logical_not", {padding}), {batch, 1, time, 1});
  return b.Call("aten::logical_or",
                {outside, b.Call("aten::logical_and", {padded_keys, real_queries})});
}

Value Sinusoids(Builder& b, Value positions, int64_t dim) {
  const Value angles = Angles(b, positions, dim);
  return b.Call("aten::cat",
                {List{b.Call("aten::sin", {angles}), b.Call("aten::cos", {angles})}, -1});
}

Rotation::Rotation(Builder& b, Value positions, int64_t size) : b_(b), size_(size) {
  const Value angles = Angles(b, positions, size);
  const Value sines = b.Call("aten::sin", {angles}), cosines = b.Call("aten::cos", {angles});
  cosines_ = b.Call("aten::cat", {List{cosines, cosines}, -1});
  signed_sines_ = b.Call("aten::cat", {List{b.Call("aten::neg", {sines}), sines}, -1});
}

Value Rotation::Turn(Value x) const {
  const Value partners = b_.Call("aten::roll", {x, List{size_ / 2}, List{-1}});
  return b_.Add(b_.Call("aten::mul.Tensor", {x, cosines_}),
                b_.Call("aten::mul.Tensor", {partners, signed_sines_}));
}

Rotation Rotation::ForKeys(Value time, const std::optional<Past>& past) const {
  return past ? Rotation(b_, KeyPlaces(b_, time, *past, formats::DType::kFloat32), size_) : *this;
}

Value AddBranch(Builder& b, Value x, Value branch, double share, double dropout) {
  return b.form() == Form::kPortable
             ? b.Call("aten::add.Tensor", {x, branch, share})
             : b.Call("fused::add_dropout", {x, branch, share, b.InTraining(dropout)});
}

Value SiluDropout(Builder& b, Value x, double dropout) {
  return b.form() == Form::kPortable ? b.Call("aten::silu", {x})
                                     : b.Call("fused::silu_dropout", {x, b.InTraining(dropout)});
}

Value FeedForward(Builder& b, const BlockOptions& options, const std::string& name, Value x) {
  x = b.LayerNorm(name + "norm.", x, options.dim, NormUse::kProducts);
  x = b.Linear(name + "expand.", x, options.dim, options.feed_forward_dim);
  x = SiluDropout(b, x, options.dropout);
  return b.Linear(name + "project.", x, options.feed_forward_dim, options.dim);
}

}  // namespace cairn::graph

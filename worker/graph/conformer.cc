// The Conformer block (Gulati et al., 2020), with Transformer-XL's relative positions.
#include <cmath>
#include <limits>

#include "worker/graph/builder.h"

namespace cairn::graph {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

// Sinusoids for the distances from time - 1 down to -time: [2 time, dim].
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

// The portable form works on [batch, time, dim]. The others work on rows [batch * time, dim], which
// spares each linear layer its changes of shape.
class Blocks {
 public:
  Blocks(Builder& builder, const ConformerOptions& options, Value lengths, Value padding)
      : b_(builder),
        options_(options),
        dim_(options.dim),
        is_portable_(builder.form() == Form::kPortable),
        lengths_(lengths),
        padding_(padding),
        batch_(b_.Size(padding, 0)),
        time_(b_.Size(padding, 1)),
        frame_padding_(b_.Call("aten::unsqueeze", {padding, 2})),
        positions_(RelativePositions(b_, time_, dim_)) {}

  Value Run(Value x) {
    if (!is_portable_) {
      // A row that pads the batch has no frames, and still needs a key to keep its softmax finite.
      const Value hidden = b_.PaddingMask(b_.Call("aten::clamp_min", {lengths_, 1}), time_);
      key_bias_ = b_.Reshape(
          b_.Call("aten::masked_fill.Scalar", {b_.ToFloat(hidden), hidden, kNever}), KeyShape());
      x = b_.Reshape(x, {-1, dim_});
    }
    for (int64_t i = 0; i < options_.blocks; ++i) x = Block("blocks." + std::to_string(i) + ".", x);
    return is_portable_ ? x : b_.Reshape(x, {batch_, time_, dim_});
  }

 private:
  using Start = Weight::Start;

  struct AttentionWeights {
    std::vector<List> projections;  // Of the queries, keys and values.
    Value distances;                // [2 time, dim]
    Value content_bias;
    Value position_bias;
  };

  List KeyShape() const { return {batch_, 1, 1, time_}; }

  Value Block(const std::string& name, Value x) {
    const auto add = [&](Value branch, double share) {
      x = is_portable_
              ? b_.Call("aten::add.Tensor", {x, branch, share})
              : b_.Call("fused::add_dropout", {x, branch, share, b_.InTraining(options_.dropout)});
    };
    add(FeedForward(name + "feed_forward1.", x), 0.5);
    add(Attention(name + "attention.", x), 1);
    add(Convolution(name + "convolution.", x), 1);
    add(FeedForward(name + "feed_forward2.", x), 0.5);
    return b_.LayerNorm(name + "norm.", x, dim_);
  }

  Value Silu(Value x, double dropout) {
    return is_portable_ ? b_.Call("aten::silu", {x})
                        : b_.Call("fused::silu_dropout", {x, b_.InTraining(dropout)});
  }

  Value FeedForward(const std::string& name, Value x) {
    x = b_.LayerNorm(name + "norm.", x, dim_);
    x = Silu(b_.Linear(name + "expand.", x, dim_, options_.feed_forward_dim), options_.dropout);
    return b_.Linear(name + "project.", x, options_.feed_forward_dim, dim_);
  }

  Value Attention(const std::string& name, Value x) {
    x = b_.LayerNorm(name + "norm.", x, dim_);
    AttentionWeights weights;
    for (const char* part : {"query.", "key.", "value."})
      weights.projections.push_back(b_.LinearWeights(name + part, dim_, dim_));
    weights.distances = b_.Linear(name + "position.", positions_, dim_, dim_, /*bias=*/false);
    const std::vector<int64_t> by_head = {options_.heads, 1, dim_ / options_.heads};
    weights.content_bias = b_.AddWeight(name + "content_bias", by_head, Start::kConstant, 0);
    weights.position_bias = b_.AddWeight(name + "position_bias", by_head, Start::kConstant, 0);
    x = is_portable_ ? PortableAttention(weights, x) : FusedAttention(weights, x);
    return b_.Linear(name + "output.", x, dim_, dim_);
  }

  // The three projections are stored apart, and joined for one product.
  Value FusedAttention(const AttentionWeights& weights, Value x) {
    const auto joined = [&](size_t weight_or_bias) {
      List parts;
      for (const List& projection : weights.projections)
        parts.push_back(projection[weight_or_bias]);
      return b_.Call("fused::join_rows", {parts});
    };
    return b_.Call("fused::relative_attention",
                   {b_.Call("aten::linear", {x, joined(0), joined(1)}), weights.distances,
                    weights.content_bias, weights.position_bias, lengths_, key_bias_,
                    b_.InTraining(options_.attention_dropout)});
  }

  Value PortableAttention(const AttentionWeights& weights, Value x) {
    const int64_t heads = options_.heads, size = dim_ / heads;
    const auto project = [&](const List& own) {
      const Value projected = b_.Call("aten::linear", {x, own[0], own[1]});
      return b_.Transpose(b_.Reshape(projected, {batch_, time_, heads, size}), 1, 2);
    };
    const Value query = project(weights.projections[0]), key = project(weights.projections[1]);
    const auto biased_query = [&](Value bias) {
      return b_.Call("aten::mul.Scalar", {b_.Add(query, bias), 1 / std::sqrt(size)});
    };
    const Value distances =
        b_.Call("aten::permute", {b_.Reshape(weights.distances, {-1, heads, size}), List{1, 2, 0}});
    const Value by_content =
        b_.Call("aten::matmul", {biased_query(weights.content_bias), b_.Transpose(key, 2, 3)});
    const Value by_distance =
        b_.Call("aten::matmul", {biased_query(weights.position_bias), distances});
    const Value scores =
        b_.Call("aten::masked_fill.Scalar", {b_.Add(by_content, DistancesToKeys(by_distance)),
                                             b_.Reshape(padding_, KeyShape()), kNever});
    const Value mixed = b_.Call("aten::matmul", {b_.Call("aten::softmax.int", {scores, -1}),
                                                 project(weights.projections[2])});
    return b_.Reshape(b_.Transpose(mixed, 1, 2), {batch_, time_, dim_});
  }

  // From a score for each query and distance, [batch, heads, time, 2 time], to one for each query
  // and key. Reading the rows one element shorter shifts each against the one before.
  Value DistancesToKeys(Value scores) {
    const int64_t heads = options_.heads;
    const Value row = b_.Call("size::sub", {b_.Size(scores, 3), 1});
    const Value shifted = b_.Call(
        "aten::narrow", {b_.Reshape(scores, {batch_, heads, -1}), 2,
                         b_.Call("size::sub", {time_, 1}), b_.Call("size::mul", {time_, row})});
    return b_.Call("aten::narrow", {b_.Reshape(shifted, {batch_, heads, time_, row}), 3, 0, time_});
  }

  Value Convolution(const std::string& name, Value x) {
    const int64_t taps = options_.kernel_size;
    x = b_.Linear(name + "expand.", b_.LayerNorm(name + "norm.", x, dim_), dim_, 2 * dim_);
    const double bound = 1 / std::sqrt(taps);
    const Value weight =
        b_.AddWeight(name + "depthwise.weight", {dim_, 1, taps}, Start::kUniform, bound);
    const Value bias = b_.AddWeight(name + "depthwise.bias", {dim_}, Start::kUniform, bound);
    if (is_portable_) {
      x = b_.Call("aten::masked_fill.Scalar", {b_.Call("aten::glu", {x, -1}), frame_padding_, 0});
      x = b_.Call("aten::conv1d", {b_.Transpose(x, 1, 2), weight, bias, /*stride=*/List{1},
                                   /*padding=*/List{taps / 2}, /*dilation=*/List{1}, dim_});
      x = b_.Transpose(x, 1, 2);
    } else {
      x = b_.Call("fused::gated_depthwise", {x, lengths_, frame_padding_, weight, bias});
    }
    x = options_.batch_norm ? b_.BatchNorm(name + "inner_norm.", x, dim_, padding_)
                            : b_.LayerNorm(name + "inner_norm.", x, dim_);
    return b_.Linear(name + "project.", Silu(x, /*dropout=*/0), dim_, dim_);
  }

  Builder& b_;
  const ConformerOptions& options_;
  const int64_t dim_;
  const bool is_portable_;
  const Value lengths_;
  const Value padding_;  // [batch, time]
  const Value batch_;
  const Value time_;
  const Value frame_padding_;  // [batch, time, 1]
  const Value positions_;
  Value key_bias_;  // 0 for a key that counts, and minus infinity for the padding.
};

}  // namespace

Value Conformer(Builder& builder, const ConformerOptions& options, Value x, Value lengths,
                Value padding) {
  return Blocks(builder, options, lengths, padding).Run(x);
}

}  // namespace cairn::graph

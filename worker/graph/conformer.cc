#include "worker/graph/conformer.h"

#include <cmath>
#include <limits>

namespace cairn::graph {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

// Sinusoids for the distances from keys - 1 down to -time: [keys + time, dim].
Value RelativePositions(Builder& b, Value time, Value keys, int64_t dim) {
  const Value distances = b.Range(b.Call("size::sub", {keys, 1}), b.Call("size::sub", {-1, time}),
                                  -1, formats::DType::kFloat32);
  return Sinusoids(b, distances, dim);
}

// The portable form works on [batch, time, dim]. The others work on rows [batch * time, dim], which
// spares each linear layer its changes of shape.
class Blocks {
 public:
  Blocks(Builder& builder, const ConformerOptions& options, Value lengths, Value padding,
         Stream* stream)
      : b_(builder),
        options_(options),
        stream_(stream),
        past_(stream ? std::optional(stream->PastOf(options.window)) : std::nullopt),
        dim_(options.dim),
        is_portable_(builder.form() == Form::kPortable),
        lengths_(lengths),
        padding_(padding),
        batch_(b_.Size(padding, 0)),
        time_(b_.Size(padding, 1)),
        keys_(past_ ? b_.Call("size::add", {time_, past_->frames}) : time_),
        frame_padding_(b_.Call("aten::unsqueeze", {padding, 2})),
        hidden_keys_(HiddenKeys(b_, options.window, lengths, time_, past_)) {
    if (options.rotary) {
      rotation_.emplace(b_, b_.Range(0, time_, 1, formats::DType::kFloat32), options.head_size());
      key_rotation_.emplace(rotation_->ForKeys(time_, past_));
    } else {
      positions_ = RelativePositions(b_, time_, keys_, dim_);
    }
    key_bias_ =
        b_.Call("aten::masked_fill.Scalar", {b_.ToFloat(hidden_keys_), hidden_keys_, kNever});
  }

  Value Run(Value x, const AfterBlock& after_block) {
    if (!is_portable_) x = b_.Reshape(x, {-1, dim_});
    for (int64_t i = 0; i < options_.blocks; ++i) {
      x = Block("blocks." + std::to_string(i) + ".", x);
      after_block(i, x);
    }
    return is_portable_ ? x : b_.Reshape(x, {batch_, time_, dim_});
  }

 private:
  using Start = Weight::Start;
  enum Part { kQueries, kKeys, kValues };

  struct AttentionWeights {
    std::string name;
    std::vector<List> projections;  // Of the queries, keys and values.
    Value distances;                // [keys + time, dim]
    Value content_bias;
    Value position_bias;
  };

  Value Block(const std::string& name, Value x) {
    const auto add = [&](Value branch, double share) {
      x = AddBranch(b_, x, branch, share, options_.dropout);
    };
    add(FeedForward(b_, options_, name + "feed_forward1.", x), 0.5);
    add(Attention(name + "attention.", x), 1);
    add(Convolution(name + "convolution.", x), 1);
    add(FeedForward(b_, options_, name + "feed_forward2.", x), 0.5);
    return b_.LayerNorm(name + "norm.", x, dim_);
  }

  Value Attention(const std::string& name, Value x) {
    x = b_.LayerNorm(name + "norm.", x, dim_, NormUse::kProducts);
    AttentionWeights weights{name};
    for (const char* part : {"query.", "key.", "value."})
      weights.projections.push_back(b_.LinearWeights(name + part, dim_, dim_));
    if (rotation_) return b_.Linear(name + "output.", RotaryAttention(weights, x), dim_, dim_);
    weights.distances = b_.Linear(name + "position.", positions_, dim_, dim_, /*bias=*/false);
    const std::vector<int64_t> by_head = {options_.heads, 1, dim_ / options_.heads};
    weights.content_bias = b_.AddWeight(name + "content_bias", by_head, Start::kConstant, 0);
    weights.position_bias = b_.AddWeight(name + "position_bias", by_head, Start::kConstant, 0);
    x = is_portable_ ? PortableAttention(weights, x) : FusedAttention(weights, x);
    return b_.Linear(name + "output.", x, dim_, dim_);
  }

  // [batch, heads, time or keys, size]
  Value ProjectToHeads(const AttentionWeights& weights, Part part, Value x) {
    const List& projection = weights.projections[part];
    x = b_.Call("aten::linear", {x, projection[0], projection[1]});
    if (stream_ != nullptr && part != kQueries) {
      x = stream_->WithPast(weights.name + (part == kKeys ? "keys" : "values"), x, dim_,
                            options_.window.left_context);
    }
    const Value count = part == kQueries ? time_ : keys_;
    return b_.Transpose(b_.Reshape(x, {batch_, count, options_.heads, options_.head_size()}), 1, 2);
  }

  Value RotaryAttention(const AttentionWeights& weights, Value x) {
    const auto part = [&](Part it) { return ProjectToHeads(weights, it, x); };
    const Value mixed =
        b_.Call("aten::scaled_dot_product_attention",
                {rotation_->Turn(part(kQueries)), key_rotation_->Turn(part(kKeys)), part(kValues),
                 key_bias_, b_.InTraining(options_.attention_dropout)});
    return b_.Call("aten::reshape_as", {b_.Transpose(mixed, 1, 2), x});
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
                    b_.InTraining(options_.attention_dropout), options_.window.chunk,
                    options_.window.left_context.value_or(-1)});
  }

  Value PortableAttention(const AttentionWeights& weights, Value x) {
    const int64_t heads = options_.heads, size = dim_ / heads;
    const Value query = ProjectToHeads(weights, kQueries, x);
    const Value key = ProjectToHeads(weights, kKeys, x);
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
        b_.Call("aten::masked_fill.Scalar",
                {b_.Add(by_content, DistancesToKeys(by_distance)), hidden_keys_, kNever});
    const Value mixed = b_.Call("aten::matmul", {b_.Call("aten::softmax.int", {scores, -1}),
                                                 ProjectToHeads(weights, kValues, x)});
    return b_.Reshape(b_.Transpose(mixed, 1, 2), {batch_, time_, dim_});
  }

  // Turns a score for each query and distance, [batch, heads, time, keys + time], into one for each
  // query and key. Each query needs its row from one column further left than the query before it.
  // Reading the flattened rows back one element shorter makes that shift.
  Value DistancesToKeys(Value scores) {
    const int64_t heads = options_.heads;
    const Value row = b_.Call("size::sub", {b_.Size(scores, 3), 1});
    const Value shifted = b_.Call(
        "aten::narrow", {b_.Reshape(scores, {batch_, heads, -1}), 2,
                         b_.Call("size::sub", {time_, 1}), b_.Call("size::mul", {time_, row})});
    return b_.Call("aten::narrow", {b_.Reshape(shifted, {batch_, heads, time_, row}), 3, 0, keys_});
  }

  Value Convolution(const std::string& name, Value x) {
    const int64_t taps = options_.kernel_size;
    x = b_.LayerNorm(name + "norm.", x, dim_, NormUse::kProducts);
    x = b_.Linear(name + "expand.", x, dim_, 2 * dim_);
    const double bound = 1 / std::sqrt(taps);
    const Value weight =
        b_.AddWeight(name + "depthwise.weight", {dim_, 1, taps}, Start::kUniform, bound);
    const Value bias = b_.AddWeight(name + "depthwise.bias", {dim_}, Start::kUniform, bound);
    const bool is_causal = options_.window.is_limited();
    if (is_portable_) {
      x = b_.Call("aten::masked_fill.Scalar", {b_.Call("aten::glu", {x, -1}), frame_padding_, 0});
      if (stream_ != nullptr) {
        x = stream_->Behind(name + "frames", x, dim_, taps - 1);
      } else if (is_causal) {
        x = b_.Call("aten::constant_pad_nd", {x, List{0, 0, taps - 1, 0}});
      }
      x = b_.Call("aten::conv1d",
                  {b_.Transpose(x, 1, 2), weight, bias, /*stride=*/List{1},
                   /*padding=*/List{is_causal ? 0 : taps / 2}, /*dilation=*/List{1}, dim_});
      x = b_.Transpose(x, 1, 2);
    } else {
      x = b_.Call("fused::gated_depthwise", {x, lengths_, frame_padding_, weight, bias, is_causal});
    }
    const std::string norm = name + "inner_norm.";
    x = options_.batch_norm ? SiluDropout(b_, b_.BatchNorm(norm, x, dim_, padding_), /*dropout=*/0)
                            : b_.LayerNorm(norm, x, dim_, NormUse::kSiluThenProducts);
    return b_.Linear(name + "project.", x, dim_, dim_);
  }

  Builder& b_;
  const ConformerOptions& options_;
  Stream* const stream_;
  const std::optional<Past> past_;
  const int64_t dim_;
  const bool is_portable_;
  const Value lengths_;
  const Value padding_;  // [batch, time]
  const Value batch_;
  const Value time_;
  const Value keys_;           // How many.
  const Value frame_padding_;  // [batch, time, 1]
  const Value hidden_keys_;
  Value key_bias_;   // Minus infinity for those, and 0 for the others.
  Value positions_;  // One of these two.
  std::optional<Rotation> rotation_;
  std::optional<Rotation> key_rotation_;
};

}  // namespace

Value Conformer(Builder& builder, const ConformerOptions& options, Value x, Value lengths,
                Value padding, const AfterBlock& after_block, Stream* stream) {
  return Blocks(builder, options, lengths, padding, stream).Run(x, after_block);
}

}  // namespace cairn::graph

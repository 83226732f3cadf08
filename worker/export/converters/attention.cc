// Scaled dot-product attention.
#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

// Repeats each head of keys or values for the queries that share it.
Tensor ShareHeads(Tensor x, Tensor query) {
  if (x.rank() < 3 || query.rank() < 3 || x.dim(-3) == query.dim(-3)) return x;
  const int heads = x.rank() - 3;
  const Tensor copies = Expand(Unsqueeze(x, {heads + 1}), {Size(query, -3) / Size(x, -3), 1, 1});
  return Flatten(copies, heads, heads + 1);
}

Tensor Attention(const Call& c, bool shares_heads) {
  const Tensor query = c.Get("query");
  const Tensor key = shares_heads ? ShareHeads(c.Get("key"), query) : c.Get("key");
  const Tensor value = shares_heads ? ShareHeads(c.Get("value"), query) : c.Get("value");
  const DType dtype = query.dtype();
  const Tensor scale = c.Has("scale")
                           ? c.Get("scale", DType::kFloat64)
                           : 1 / Op("Sqrt", {Cast(Item(Size(query, -1)), DType::kFloat64)});
  Tensor scores = MatMul(query * Cast(scale, dtype), SwapAxes(key, -2, -1));

  // A mask is added rather than selected with, as it is often much smaller than the scores.
  const auto as_bias = [&](Tensor allowed) {
    return Where(allowed, c.builder.Scalar(dtype, 0), -kInfinity);
  };
  Tensor bias = c.Get("attn_mask");
  if (bias) bias = bias.dtype() == DType::kBool ? as_bias(bias) : Cast(bias, dtype);
  if (c.Flag("is_causal")) {
    const Tensor causal =
        as_bias(Op("LessOrEqual", {Range(Size(key, -2)), Unsqueeze(Range(Size(query, -2)), {1})}));
    bias = bias ? bias + causal : causal;
  }
  if (bias) {
    const Shape shape = scores.shape();
    scores = scores + bias;
    scores->shape = shape;  // PyTorch lets no mask enlarge the scores.
  }
  Tensor weights = Op("Softmax", {scores}, {{"axis", -1}});
  if (c.Float("dropout_p", 0) > 0) {
    weights = Op("Dropout",
                 {weights, c.Get("dropout_p", DType::kFloat32), c.builder.Scalar(DType::kBool, 1)});
  }
  const Tensor mixed = MatMul(weights, value);
  if (!c.Has("attn_mask") || bias.rank() == 0) return mixed;
  // A query that may see no key gets zeros from PyTorch, and NaN from Softmax.
  return Where(Less(-kInfinity, Reduce("Max", bias, {-1}, true)), mixed, 0);
}

}  // namespace

void AddAttention(Dispatcher& t) {
  t.Add("scaled_dot_product_attention", "query key value attn_mask dropout_p is_causal",
        [](Call& c) { return Attention(c, c.Flag("enable_gqa")); });
  t.Add("_scaled_dot_product_flash_attention_for_cpu", "query key value dropout_p is_causal",
        [](Call& c) { return Attention(c, true); });
}

}  // namespace cairn::exporter

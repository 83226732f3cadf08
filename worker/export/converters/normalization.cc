// Normalisation layers.
#include <limits>

#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

struct Moments {
  Tensor mean, variance, inverse_deviation, normalized;

  Moments(Tensor x, const Ints& axes, double epsilon) : mean(Reduce("Mean", x, axes, true)) {
    const Tensor centred = x - mean;
    variance = Reduce("Mean", centred * centred, axes, true);
    inverse_deviation = Op("Reciprocal", {Op("Sqrt", {variance + epsilon})});
    normalized = centred * inverse_deviation;
  }
};

Tensor PerChannel(const Call& c, const char* name, Tensor like) {
  return AlongAxis(c.Get(name, like.dtype()), 1, like.rank());
}

Tensor ChannelAffine(const Call& c, Tensor x) {
  if (c.Has("weight")) x = x * PerChannel(c, "weight", x);
  return c.Has("bias") ? x + PerChannel(c, "bias", x) : x;
}

Tensor OrFilled(const Call& c, const char* name, Tensor sizes, DType dtype, Real element) {
  return c.Has(name) ? c.Get(name, dtype) : Full(c.builder, {sizes}, dtype, element);
}

Ints AllButChannels(Tensor x) {
  Ints axes = Iota(1, x.rank());
  axes[0] = 0;
  return axes;
}

Tensors BatchNorm(const Call& c, bool training) {
  const Tensor given = c.Get("input"), mean = c.Get("running_mean"),
               variance = c.Get("running_var");
  const double epsilon = c.Float("eps");
  if (!training) {
    const Tensor x = Cast(given, Promote({given, mean})), channels = Size(mean, 0);
    const Tensor y = Op("BatchNormalization",
                        {x, OrFilled(c, "weight", channels, x.dtype(), 1),
                         OrFilled(c, "bias", channels, x.dtype(), 0), Cast(mean, x.dtype()),
                         Cast(variance, x.dtype())},
                        {{"epsilon", epsilon}});
    const Tensor none = c.builder.Numbers(x.dtype(), {0}, {});
    return {y, none, none, mean, variance};
  }
  const Tensor x = Widened(given);
  const Ints axes = AllButChannels(x);
  const Moments batch(x, axes, epsilon);
  Tensors results = {ChannelAffine(c, batch.normalized), Squeeze(batch.mean, axes),
                     Squeeze(batch.inverse_deviation, axes)};
  if (!mean || c.node.results.size() <= results.size()) return results;
  const Tensor count = Cast(Count(x, axes), x.dtype());
  const Tensor unbiased = Squeeze(batch.variance, axes) * (count / (count - 1));
  for (const auto& [old, now] : {std::pair{mean, results[1]}, {variance, unbiased}}) {
    results.push_back(Cast(old, x.dtype()) * (1 - c.Float("momentum")) + now * c.Float("momentum"));
  }
  return results;
}

// ONNX Runtime's kernels lose their digits where the mean is large against the spread: its layer
// norm subtracts the squared mean from the mean square, and gives NaN at a ratio of 10,000. A
// normalisation is the same after any shift, so they get an input whose mean is about zero.
Tensor Centred(Tensor x, const Ints& axes) { return Op("Sub", {x, Op("ReduceMean", {x, axes})}); }

// `grouped` is the input as [N, groups, elements].
Tensor NormalizeGroups(const Call& c, Tensor grouped, double epsilon) {
  const Tensor x = c.Get("input");
  const auto ungrouped = [&](Tensor it) { return Reshape(it, {ShapeOf(x)}); };
  if (x.dtype() == DType::kFloat64) {
    return ChannelAffine(c, ungrouped(Moments(grouped, {2}, epsilon).normalized));
  }
  if (grouped.dim(2).fixed < 0) {  // ONNX Runtime would end the process.
    c.builder.Require(Less(0, Size(grouped, 2)), "at least one element in each group of a norm");
    grouped = c.builder.AfterChecks(grouped);
  }
  // The operator has a scale and a shift for each group.
  const bool is_per_channel = grouped.dim(1) == x.dim(1);
  const auto per_group = [&](const char* name, Real neutral) {
    return is_per_channel ? OrFilled(c, name, Size(grouped, 1), x.dtype(), neutral)
                          : Full(c.builder, {Size(grouped, 1)}, x.dtype(), neutral);
  };
  const Tensor y =
      ungrouped(Op("InstanceNormalization",
                   {Centred(grouped, {2}), per_group("weight", 1), per_group("bias", 0)},
                   {{"epsilon", epsilon}}));
  return is_per_channel ? y : ChannelAffine(c, y);
}

Tensor Grouped(Tensor x, int64_t groups) {
  return x.rank() == 3 && x.dim(1).fixed == groups ? x : Reshape(x, {Size(x, 0), groups, -1});
}

Tensors GroupNorm(Call& c) {
  const Tensor x = c.Get("input"), grouped = Grouped(x, c.Int("groups"));
  const double epsilon = c.Float("eps", 1e-5);
  const Tensor y = NormalizeGroups(c, grouped, epsilon);
  if (!c.Wants(1) && !c.Wants(2)) return {y};
  const Moments moments(Widened(grouped), {2}, epsilon);
  return {y, Squeeze(moments.mean, {2}), Squeeze(moments.inverse_deviation, {2})};
}

Tensor InstanceNorm(Call& c) {
  if (!c.Flag("use_input_stats")) return BatchNorm(c, false)[0];
  return NormalizeGroups(c, Flatten(c.Get("input"), 2), c.Float("eps"));
}

int FirstNormalizedAxis(const Call& c) {
  return c.Get("input").rank() - static_cast<int>(c.Sizes("normalized_shape").size());
}

Tensors LayerNorm(Call& c) {
  const Tensor x = Cast(c.Get("input"), Promote({c.Get("input"), c.Get("weight")}));
  const int axis = FirstNormalizedAxis(c);
  const double epsilon = c.Float("eps", 1e-5);
  const Tensor y =
      Op("LayerNormalization",
         {Centred(x, Iota(axis, x.rank())), OrFilled(c, "weight", ShapeOf(x, axis), x.dtype(), 1),
          c.Get("bias", x.dtype())},
         {{"axis", axis - x.rank()}, {"epsilon", epsilon}});
  if (!c.Wants(1) && !c.Wants(2)) return {y};
  const Moments moments(Widened(x), Iota(axis, x.rank()), epsilon);
  return {y, moments.mean, moments.inverse_deviation};
}

Tensor RmsNorm(Call& c) {
  const Tensor x = Widened(c.Get("input"));
  const int axis = FirstNormalizedAxis(c);
  const double epsilon =
      c.Float("eps", x.dtype() == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                                  : std::numeric_limits<float>::epsilon());
  const Tensor y = x / Op("Sqrt", {Reduce("Mean", x * x, Iota(axis, x.rank()), true) + epsilon});
  return c.Has("weight") ? y * c.Get("weight", x.dtype()) : y;
}

Tensors WeightNorm(Call& c) {
  Ints axes = Iota(0, c.Self().rank());
  const int64_t kept = c.Int("dim", 0);
  // Here -1 is not the last axis, but means that none is kept.
  if (kept != -1) std::erase(axes, kept < 0 ? kept + c.Self().rank() : kept);
  const Tensor norm = Norm(c.Self(), 2, axes, true);
  return {c.Self() * (c.Get("g") / norm), norm};
}

// The gradient before a normalisation over `axes`, from the one after it.
Tensor BeforeNormalizing(Tensor gradient, Tensor normalized, Tensor inverse_deviation,
                         const Ints& axes) {
  return inverse_deviation * (gradient - Reduce("Mean", gradient, axes, true) -
                              normalized * Reduce("Mean", gradient * normalized, axes, true));
}

Tensors LayerNormBackward(Call& c) {
  const Tensor gradient = c.Get("grad_out"), x = c.Get("input"), inverse = c.Get("rstd", x.dtype());
  const Tensor normalized = (x - c.Get("mean", x.dtype())) * inverse;
  const int axis = FirstNormalizedAxis(c);
  const Tensor scaled = c.Has("weight") ? gradient * c.Get("weight") : gradient;
  return {BeforeNormalizing(scaled, normalized, inverse, Iota(axis, x.rank())),
          Reduce("Sum", gradient * normalized, Iota(0, axis)),
          Reduce("Sum", gradient, Iota(0, axis))};
}

Tensors GroupNormBackward(Call& c) {
  const Tensor gradient = c.Get("grad_out"), x = c.Get("input");
  const int64_t groups = c.Int("groups");
  const Tensor inverse = Unsqueeze(c.Get("rstd", x.dtype()), {2});
  const Tensor normalized =
      (Grouped(x, groups) - Unsqueeze(c.Get("mean", x.dtype()), {2})) * inverse;
  const Tensor scaled = Grouped(ChannelAffine(c, gradient), groups);
  return {Reshape(BeforeNormalizing(scaled, normalized, inverse, {2}), {ShapeOf(x)}),
          Reduce("Sum", gradient * Reshape(normalized, {ShapeOf(x)}), AllButChannels(x)),
          Reduce("Sum", gradient, AllButChannels(x))};
}

}  // namespace

void AddNormalization(Dispatcher& t) {
  const auto either = [](Call& c) { return BatchNorm(c, c.Flag("training")); };
  t.Add("batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional",
        "input weight bias running_mean running_var training momentum eps", either);
  t.Add("_native_batch_norm_legit.no_stats", "input weight bias training momentum eps", either);
  t.Add("_native_batch_norm_legit_no_training _batch_norm_no_update",
        "input weight bias running_mean running_var momentum eps", either);
  t.Add("instance_norm", "input weight bias running_mean running_var use_input_stats momentum eps",
        InstanceNorm);
  t.Add("group_norm", "input groups weight bias eps", GroupNorm);
  t.Add("native_group_norm", "input weight bias N C HxW groups eps", GroupNorm);
  t.Add("layer_norm native_layer_norm", "input normalized_shape weight bias eps", LayerNorm);
  t.Add("rms_norm _fused_rms_norm", "input normalized_shape weight eps", RmsNorm);
  t.Add("_weight_norm _weight_norm_interface", "self g dim", WeightNorm);
  t.Add("native_layer_norm_backward", "grad_out input normalized_shape mean rstd weight",
        LayerNormBackward);
  t.Add("native_group_norm_backward", "grad_out input mean rstd weight N C HxW groups",
        GroupNormBackward);
}

}  // namespace cairn::exporter

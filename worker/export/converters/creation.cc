// New tensors, copies and casts.
#include <cmath>
#include <numbers>

#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

// `like` says that the sizes are those of `self`.
Tensor SizesOf(const Call& c, bool like) {
  return like ? ShapeOf(c.Self()) : Pack(c.builder, c.Sizes("size"));
}

DType TypeOf(const Call& c) {
  return c.ResultType(c.Has("self") ? c.Self().dtype() : DType::kFloat32);
}

Tensor Arange(Call& c) {
  const Tensor zero = c.builder.Scalar(DType::kInt64, 0), one = c.builder.Scalar(DType::kInt64, 1);
  Tensors in = {c.Has("start") ? c.Get("start") : zero, c.Get("end"),
                c.Has("step") ? c.Get("step") : one};
  const bool real = IsFloat(Promote(in));
  const DType dtype = c.ResultType(real ? DType::kFloat32 : DType::kInt64);
  for (Tensor& it : in) it = Cast(it, real && IsFloat(dtype) ? DType::kFloat64 : DType::kInt64);
  // Such a range is known to be as long as the size that it ends at.
  if (in[1]->sizes && Known(in[0]) == 0 && Known(in[2]) == 1) return Cast(Range(in[1]), dtype);
  if (!IsFloat(in[0].dtype())) return Cast(Op("Range", {in[0], in[1], in[2]}), dtype);
  // Range would add up the steps' rounding errors.
  const Tensor count = Cast(Op("Ceil", {(in[1] - in[0]) / in[2]}), DType::kInt64);
  return Cast(Cast(Range(count), DType::kFloat64) * in[2] + in[0], dtype);
}

Tensor Linspace(Call& c) {
  const Tensor steps = c.Get("steps", DType::kInt64), start = c.Get("start", DType::kFloat64);
  const Tensor step =
      (c.Get("end", DType::kFloat64) - start) / Cast(Max(steps - 1, 1), DType::kFloat64);
  return Cast(Range(steps), DType::kFloat64) * step + start;
}

// The window a - b cos(x) + second cos(2 x), where x goes once around the circle.
Tensor CosineWindow(const Call& c, double a, double b, double second) {
  const Tensor length = c.Get("window_length", DType::kInt64);
  const Tensor period = Cast(c.Flag("periodic", true) ? length : length - 1, DType::kFloat64);
  const Tensor angle = Cast(Range(length), DType::kFloat64) * (2 * std::numbers::pi / period);
  Tensor window = a - Op("Cos", {angle}) * b;
  if (second != 0) window = window + Op("Cos", {angle * 2}) * second;
  return Where(Equal(length, 1), 1, window);
}

// From -1 to 1 across a window.
Tensor WindowPlaces(const Call& c) {
  const Tensor length = c.Get("window_length", DType::kInt64);
  const Tensor period = Cast(c.Flag("periodic", true) ? length : length - 1, DType::kFloat64);
  return Where(Equal(length, 1), 0, Cast(Range(length), DType::kFloat64) * 2 / period - 1);
}

Tensor KaiserWindow(Call& c) {
  const double beta = std::abs(c.Float("beta", 12));
  const Tensor places = WindowPlaces(c);
  const Tensor x = Sqrt(Max(1 - places * places, 0)) * beta;
  return ScaledBesselI(x, 0) * Exp(x - beta) / ScaledBesselI(c.builder.Scalar(x.dtype(), beta), 0);
}

Tensor Random(const char* op, Tensor sizes, DType dtype = DType::kFloat32) {
  return Op(op, {Full(sizes.builder(), {sizes}, dtype, 0)});
}

Tensor Exponential(Tensor sizes) {
  return Max(-Op("Log", {1 - Random("RandomUniformLike", sizes)}), 1e-30);
}

Tensor RandomIntegers(const Call& c, bool like) {
  const Tensor low =
      c.Has("low") ? c.Get("low", DType::kFloat64) : c.builder.Scalar(DType::kFloat64, 0);
  // float32 has too few digits to reach every integer of a wide range.
  const Tensor unit = Random("RandomUniformLike", SizesOf(c, like), DType::kFloat64);
  return Op("Floor", {unit * (c.Get("high", DType::kFloat64) - low) + low});
}

void AddFilled(Dispatcher& t) {
  const std::pair<std::string, int> kinds[] = {{"zeros", 0}, {"ones", 1}, {"empty", 0}};
  for (const auto& [name, element] : kinds) {
    const auto fill = [element](bool like) {
      return [=](Call& c) { return Full(c.builder, {SizesOf(c, like)}, TypeOf(c), element); };
    };
    t.Add(name == "empty" ? "empty.memory_format empty_strided empty_permuted" : name, "size",
          fill(false));
    t.Add(name == "empty" ? "new_empty new_empty_strided" : "new_" + name, "self size",
          fill(false));
    t.Add(name + (name == "zeros" ? "_like zero" : "_like"), "self", fill(true));
  }
  const auto full = [](bool like) {
    return [=](Call& c) { return Expand(c.Get("fill_value", TypeOf(c)), {SizesOf(c, like)}); };
  };
  t.Add("full", "size fill_value", full(false));
  t.Add("new_full", "self size fill_value", full(false));
  t.Add("full_like fill.Scalar fill.Tensor", "self fill_value", full(true));
  t.Add("scalar_tensor", "s", [](Call& c) { return c.Get("s", TypeOf(c)); });
}

void AddRandom(Dispatcher& t) {
  for (const auto& [name, op] : {std::pair<std::string, const char*>{"rand", "RandomUniformLike"},
                                 {"randn", "RandomNormalLike"}}) {
    t.Add(name, "size", [op](Call& c) { return Random(op, SizesOf(c, false)); });
    t.Add(name + "_like", "self", [op](Call& c) { return Random(op, SizesOf(c, true)); });
  }
  t.Add("randint", "high size", [](Call& c) { return RandomIntegers(c, false); });
  t.Add("randint.low", "low high size", [](Call& c) { return RandomIntegers(c, false); });
  t.Add("randint_like", "self high", [](Call& c) { return RandomIntegers(c, true); });
  t.Add("uniform", "self from to", [](Call& c) {
    const double from = c.Float("from", 0);
    return Random("RandomUniformLike", SizesOf(c, true)) * (c.Float("to", 1) - from) + from;
  });
  const auto normal = [](Call& c) {
    const Tensor one = c.builder.Scalar(DType::kFloat32, 1);
    const Tensor mean = c.Has("mean") ? c.Get("mean", DType::kFloat32) : one - 1;
    const Tensor deviation = c.Has("std") ? c.Get("std", DType::kFloat32) : one;
    const Tensor sizes =
        c.Has("self") || c.Has("size") ? SizesOf(c, c.Has("self")) : ShapeOf(mean + deviation);
    return Random("RandomNormalLike", sizes) * deviation + mean;
  };
  t.Add("normal_functional", "self mean std", normal);
  t.Add("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float",
        "mean std size", normal);
  t.Add("exponential", "self lambd",
        [](Call& c) { return Exponential(SizesOf(c, true)) / c.Float("lambd", 1); });
  // Each class gets an exponential waiting time whose rate is its probability, and the classes with
  // the shortest times are drawn. `arrivals` gives the times' reciprocals, so the largest win.
  t.Add("multinomial", "self num_samples replacement", [](Call& c) {
    const Tensor rates = Widened(c.Self()), count = Pack(c.builder, c.Sizes("num_samples"));
    const auto arrivals = [&](Tensor it) {
      return it / Cast(Exponential(ShapeOf(it)), it.dtype());
    };
    if (!c.Flag("replacement")) return Ops("TopK", {arrivals(rates), count}, {}, 2)[1];
    return Op("ArgMax", {arrivals(Expand(Unsqueeze(rates, {-2}), {count, 1}))},
              {{"axis", -1}, {"keepdims", 0}});
  });
  t.Add("randperm", "size", [](Call& c) {
    const Tensor count = SizesOf(c, false);
    return Ops("TopK", {Random("RandomUniformLike", count), count}, {}, 2)[1];
  });
  t.Add("bernoulli bernoulli.p", "self p", [](Call& c) {
    return Less(Random("RandomUniformLike", SizesOf(c, true)),
                c.Get(c.Has("p") ? "p" : "self", DType::kFloat32));
  });
}

}  // namespace

void AddCreation(Dispatcher& t) {
  AddFilled(t);
  AddRandom(t);
  t.Add("arange", "end", Arange);
  t.Add("arange.start arange.start_step", "start end step dtype", Arange);
  t.Add("linspace", "start end steps", Linspace);
  t.Add("logspace", "start end steps base",
        [](Call& c) { return Op("Pow", {c.Float("base", 10), Linspace(c)}); });
  t.Add("eye eye.m", "n m", [](Call& c) {
    return Equal(Unsqueeze(Range(c.Get("n")), {1}), Range(c.Get(c.Has("m") ? "m" : "n")));
  });
  t.Add("hann_window hann_window.periodic", "window_length periodic",
        [](Call& c) { return CosineWindow(c, 0.5, 0.5, 0); });
  t.Add(
      "hamming_window hamming_window.periodic hamming_window.periodic_alpha "
      "hamming_window.periodic_alpha_beta",
      "window_length periodic alpha beta",
      [](Call& c) { return CosineWindow(c, c.Float("alpha", 0.54), c.Float("beta", 0.46), 0); });
  t.Add("bartlett_window bartlett_window.periodic", "window_length periodic",
        [](Call& c) { return 1 - Op("Abs", {WindowPlaces(c)}); });
  t.Add("kaiser_window kaiser_window.periodic kaiser_window.beta", "window_length periodic beta",
        KaiserWindow);
  for (const bool onesided : {false, true}) {
    t.Add(onesided ? "fft_rfftfreq" : "fft_fftfreq", "n d", [onesided](Call& c) {
      const Tensor n = c.Get("n"), half = n / 2;
      const Tensor bins = onesided ? Range(half + 1) : Remainder(Range(n) + half, n) - half;
      return Cast(bins, DType::kFloat64) / (Cast(n, DType::kFloat64) * c.Float("d", 1));
    });
  }
  t.Add("blackman_window blackman_window.periodic", "window_length periodic",
        [](Call& c) { return CosineWindow(c, 0.42, 0.5, 0.08); });

  t.Add(
      "clone alias alias_copy detach detach_ detach_copy contiguous lift_fresh lift_fresh_copy "
      "positive resolve_conj resolve_neg",
      "self", [](Call& c) { return c.Self(); });
  t.Add("_to_copy to.dtype to.dtype_layout to.device to.other type_as prims::convert_element_type",
        "self dtype", [](Call& c) { return c.Get("self", c.ResultType(c.Self().dtype())); });
  t.Add("copy", "self src",
        [](Call& c) { return Expand(c.Get("src", c.Self().dtype()), {ShapeOf(c.Self())}); });
}

}  // namespace cairn::exporter

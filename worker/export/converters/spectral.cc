// Fourier transforms.
#include <cmath>
#include <numbers>

#include "worker/export/constants.h"
#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

// Up to this size a transform is a product with a table of at most 4 MiB. ONNX Runtime does that
// faster and more exactly than its DFT and STFT.
constexpr int64_t kLargestTable = 1024;

// [2 bins, size]: the real parts of a one-sided transform's factors, then the imaginary parts.
Tensor FourierTable(Builder& builder, int64_t size, DType dtype) {
  const int64_t bins = size / 2 + 1;
  std::vector<double> turns[2];
  for (int64_t i = 0; i < size; ++i) {
    const double angle = 2 * std::numbers::pi * i / size;
    turns[0].push_back(std::cos(angle));
    turns[1].push_back(2 * i % size == 0 ? 0 : -std::sin(angle));
  }
  // Row `bin` and column `sample` have the angle of bin * sample, modulo the size.
  const auto factor = [&](int64_t i) {
    return turns[i / size / bins][i / size % bins * (i % size) % size];
  };
  return builder.Constant(dtype, {2 * bins, size}, Encode(dtype, 2 * bins * size, factor),
                          "fourier_table");
}

bool HasTable(int64_t size) { return size > 0 && size <= kLargestTable; }

Tensor Halves(Tensor x, int axis) {
  const Tensors parts = Ops("Split", {x}, {{"axis", axis}, {"num_outputs", 2}}, 2);
  return Complex(parts[0], parts[1]);
}

Tensor OnParts(Tensor x, const std::function<Tensor(Tensor)>& f) {
  return x.imaginary ? Complex(f(RealPart(x)), f(ImaginaryPart(x))) : f(x);
}

// Not normalised, in either direction.
Tensor Transform(Tensor x, int axis, bool inverse, bool onesided) {
  Builder& builder = x.builder();
  if (inverse) return Conjugate(Transform(Conjugate(x), axis, false, false));
  if (onesided && HasTable(x.dim(axis).fixed)) {
    const Tensor table = SwapAxes(FourierTable(builder, x.dim(axis).fixed, x.dtype()), 0, 1);
    return Halves(SwapAxes(MatMul(SwapAxes(x, axis, -1), table), axis, -1), axis);
  }
  // In float64, since sizes that are no power of two lose three digits.
  const Tensor pairs = Cast(Unsqueeze(ToPairs(x), {0}), DType::kFloat64);
  const Tensor full = builder.opset() < 20
                          ? Op("DFT", {pairs}, {{"axis", axis + 1}})
                          : Op("DFT", {pairs, Tensor(), builder.Scalar(DType::kInt64, axis + 1)});
  full->shape = pairs.shape();
  const Tensor kept = onesided ? Slice(full, axis + 1, 0, Size(x, axis) / 2 + 1) : full;
  return FromPairs(Squeeze(Cast(kept, x.dtype()), {0}));
}

// The real signal of `size` samples whose one-sided transform is `x`, not normalised.
Tensor RealInverse(Tensor x, int axis, Tensor size) {
  const Tensor bins = size / 2 + 1;
  x = OnParts(Complex(x, ImaginaryPart(x)), [&](Tensor part) {
    const Tensor last = SwapAxes(part, axis, -1);
    return Pad(last, {0}, {bins - Size(last, -1)});
  });
  // Every bin but the first and the middle one stands for its mirror image too.
  const Tensor counts = Cast(Not(Equal(Remainder(Range(bins) * 2, size), 0)), x.dtype()) + 1;
  x = OnParts(x, [&](Tensor part) { return part * counts; });
  if (const auto fixed = static_cast<int64_t>(Known(size).value_or(0)); HasTable(fixed)) {
    const Tensor both = Concat({RealPart(x), ImaginaryPart(x)}, -1);
    return SwapAxes(MatMul(both, FourierTable(x.builder(), fixed, x.dtype())), axis, -1);
  }
  x = OnParts(x, [&](Tensor part) { return Pad(part, {0}, {size - bins}); });
  return SwapAxes(RealPart(Transform(x, x.rank() - 1, true, false)), axis, -1);
}

// `normalization` is 0 for none, 1 for the root of the count, and 2 for the count.
Tensor Normalize(Tensor x, Tensor count, int64_t normalization) {
  if (normalization == 0) return x;
  const Tensor real = Cast(Item(count), x.dtype());
  const Tensor divisor = normalization == 1 ? Op("Sqrt", {real}) : real;
  return OnParts(x, [&](Tensor part) { return part / divisor; });
}

Tensor Forward(const Call& c, bool inverse, bool onesided) {
  const Ints axes = c.Axes("dim");
  Tensor x = c.Self();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    x = Transform(x, static_cast<int>(*axis), inverse, onesided && axis == axes.rbegin());
  }
  return Normalize(x, Count(c.Self(), axes), c.Int("normalization"));
}

Tensor ComplexToReal(Call& c) {
  const Ints axes = c.Axes("dim");
  Tensor x = c.Self();
  for (size_t i = 0; i + 1 < axes.size(); ++i)
    x = Transform(x, static_cast<int>(axes[i]), true, false);
  x = RealInverse(x, static_cast<int>(axes.back()), Pack(c.builder, c.Sizes("last_dim_size")));
  return Normalize(x, Count(x, axes), c.Int("normalization"));
}

// torch.fft's transforms along one axis. Decomposing them would add guards on the length.
Tensor AlongOneAxis(const Call& c, bool inverse, bool real) {
  const int axis = c.Axis("dim", -1);
  const std::string norm = c.Text("norm", "backward");
  const int64_t normalization = norm == "ortho" ? 1 : (norm == "backward") == inverse ? 2 : 0;
  Tensor x = OnParts(c.Self(), ToFloat);
  const Tensor size = c.Has("n")        ? Pack(c.builder, c.Sizes("n"))
                      : real && inverse ? (Size(x, axis) - 1) * 2
                                        : Size(x, axis);
  if (real && inverse) return Normalize(RealInverse(x, axis, size), size, normalization);
  if (c.Has("n")) {
    x = OnParts(x, [&](Tensor part) {
      return SwapAxes(Pad(SwapAxes(part, axis, -1), {0}, {size - Size(part, axis)}), axis, -1);
    });
  }
  return Normalize(Transform(x, axis, inverse, real), size, normalization);
}

// Centred in `n_fft` samples.
Tensor WindowOf(const Call& c, DType dtype) {
  const int64_t size = c.Int("n_fft");
  const Tensor window = c.Has("window") ? c.Get("window", dtype)
                                        : Full(c.builder, {c.Int("win_length", size)}, dtype, 1);
  const Tensor left = (size - Size(window, 0)) / 2;
  return Pad(window, {left}, {size - Size(window, 0) - left});
}

Tensor Stft(Call& c) {
  const int64_t size = c.Int("n_fft"), hop = c.Int("hop_length", size / 4);
  if (c.Flag("align_to_window")) Refuse("align_to_window is not supported");
  Tensor x = c.Self();
  if (c.Flag("center", c.node.op.ends_with(".center"))) {
    x = OnParts(x, [&](Tensor part) {
      return PadAs(part, {size / 2, size / 2}, c.Text("pad_mode", "reflect"));
    });
  }
  const bool onesided = c.Flag("onesided", !x.imaginary);
  const Tensor window = WindowOf(c, x.dtype()) / (c.Flag("normalized") ? std::sqrt(size) : 1);
  Tensor spectrum;
  if (onesided && HasTable(size) && x.dtype() != DType::kFloat64) {
    const Tensor filters = Unsqueeze(FourierTable(c.builder, size, x.dtype()) * window, {1});
    const Tensor both =
        Op("Conv", {Unsqueeze(x, Iota(x.rank() - 1, 2)), filters}, {{"strides", Ints{hop}}});
    spectrum = Halves(x.rank() == 1 ? Squeeze(both, {0}) : both, x.rank() - 1);
  } else {
    const Tensor frames =
        OnParts(x, [&](Tensor part) { return Windows(part, -1, size, hop) * window; });
    spectrum = OnParts(Transform(frames, x.rank(), false, onesided),
                       [](Tensor part) { return SwapAxes(part, -2, -1); });
  }
  return c.Flag("return_complex", x.imaginary) ? spectrum : ToPairs(spectrum);
}

Tensor InverseStft(Call& c) {
  if (c.Flag("return_complex")) Refuse("a complex result is not supported");
  const int64_t size = c.Int("n_fft"), hop = c.Int("hop_length", size / 4);
  const bool batched = c.Self().rank() == 3;
  const Tensor x =
      OnParts(c.Self(), [&](Tensor part) { return batched ? part : Unsqueeze(part, {0}); });
  const Tensor window = Unsqueeze(WindowOf(c, x.dtype()), {1});
  const Tensor frames = RealInverse(x, 1, c.builder.Vector({size})) *
                        (window / (c.Flag("normalized") ? std::sqrt(size) : size));
  const Tensor total = (Size(x, 2) - 1) * hop + size;
  const auto overlap = [&](Tensor it) {
    const Tensor image =
        Op("Col2Im", {it, Pack(c.builder, {1, total}), Ints{1, size}}, {{"strides", Ints{1, hop}}});
    return Reshape(image, {Size(it, 0), total});
  };
  const Tensor envelope = overlap(Expand(window * window, {1, size, Size(x, 2)}));
  const int64_t start = c.Flag("center", true) ? size / 2 : 0;
  const Tensor end = c.Has("length") ? c.Get("length") + start - total : c.builder.Vector({-start});
  const Tensor signal = Pad(overlap(frames) / envelope, {-start}, {end});
  return batched ? signal : Squeeze(signal, {0});
}

}  // namespace

void AddSpectral(Dispatcher& t) {
  t.Add("_fft_r2c", "self dim normalization onesided",
        [](Call& c) { return Forward(c, false, c.Flag("onesided")); });
  t.Add("_fft_c2c", "self dim normalization forward",
        [](Call& c) { return Forward(c, !c.Flag("forward"), false); });
  t.Add("_fft_c2r", "self dim normalization last_dim_size", ComplexToReal);
  for (const bool inverse : {false, true}) {
    for (const bool real : {false, true}) {
      t.Add(absl::StrCat("fft_", inverse ? "i" : "", real ? "r" : "", "fft"), "self n dim norm",
            [=](Call& c) { return AlongOneAxis(c, inverse, real); });
    }
  }
  t.Add(
      "stft",
      "self n_fft hop_length win_length window normalized onesided return_complex align_to_window",
      Stft);
  t.Add("stft.center",
        "self n_fft hop_length win_length window center pad_mode normalized onesided "
        "return_complex align_to_window",
        Stft);
  t.Add("istft",
        "self n_fft hop_length win_length window center normalized onesided length return_complex",
        InverseStft);
}

}  // namespace cairn::exporter

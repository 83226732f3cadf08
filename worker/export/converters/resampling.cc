// Interpolation and sampling at coordinates.
#include <algorithm>
#include <cmath>

#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

// What the arguments of an upsampling say. `sizes` are those of the result's spatial axes, and
// `corners` is align_corners.
struct Resize {
  Tensor x;
  Tensors sizes;
  std::vector<double> factors;  // Empty unless they, and not the sizes, place the samples.
  bool corners;
  bool whole_factors = false;
};

Resize ReadResize(const Call& c, int axes) {
  Resize resize{.x = c.Self(), .corners = c.Flag("align_corners")};
  for (const Tensor it : c.List("scale_factors")) {
    if (!Known(it)) Refuse("its scale factors must not vary");
    resize.factors.push_back(static_cast<double>(*Known(it)));
  }
  for (const char* name : {"scales", "scales_d", "scales_h", "scales_w"}) {
    if (c.Has(name)) resize.factors.push_back(c.Float(name));
  }
  for (int i = 0; i < axes; ++i) {
    const Tensor scaled = c.Has("output_size")
                              ? c.List("output_size").at(i)
                              : Cast(Size(resize.x, i + 2), DType::kFloat64) * resize.factors.at(i);
    resize.sizes.push_back(Pack(c.builder, {Cast(scaled, DType::kInt64)}));
  }
  resize.whole_factors =
      !c.Has("output_size") &&
      std::ranges::all_of(resize.factors, [](double it) { return it == std::floor(it); });
  if (resize.corners || std::ssize(resize.factors) != axes) resize.factors.clear();
  return resize;
}

// The distance between samples, in the type that PyTorch has it in, so that ties fall the same way.
Tensor Step(const Resize& resize, int i, DType dtype = DType::kFloat32) {
  if (!resize.factors.empty()) return resize.x.builder().Scalar(dtype, 1 / resize.factors[i]);
  return Cast(Size(resize.x, i + 2), dtype) / Cast(resize.sizes[i], dtype);
}

// PyTorch has two kernels for nearest samples, which choose differently. This gives the places on
// axis `i` that the general one reads.
Tensor NearestInGeneral(const Resize& resize, int i, bool exact) {
  constexpr DType kWide = DType::kFloat64;
  const DType dtype = resize.x.dtype() == kWide ? kWide : DType::kFloat32;
  const Tensor steps = Range(resize.sizes[i]), step = Step(resize, i, dtype);
  Tensor places = Cast(steps, dtype) * step;
  if (exact) {
    const Tensor centres = Cast((Cast(steps, kWide) + 0.5) * Cast(step, kWide) - 0.5, dtype);
    places = Cast(centres, kWide) + 0.5;
  }
  return Cast(Cast(places, DType::kFloat32), DType::kInt64);
}

// The other kernel ignores the factor where the size stays or doubles.
Tensor NearestByChannels(const Resize& resize, int i, bool exact) {
  const Tensor from = Size(resize.x, i + 2), to = resize.sizes[i];
  Tensor step = Step(resize, i);
  if (!exact) step = Where(Equal(to, from), 1, Where(Equal(to, from * 2), 0.5, step));
  return Cast((Cast(Range(to), DType::kFloat32) + (exact ? 0.5 : 0)) * step, DType::kInt64);
}

// Whether PyTorch takes that other kernel: for small images, and for more than three channels that
// lie next to each other in memory. Null if it never does.
Tensor GoesByChannels(const Call& c, const Resize& resize) {
  const graph::ValueInfo* info = c.ArgumentInfo(0);
  const size_t axes = resize.sizes.size();
  Tensor result = axes == 2 ? Less(resize.sizes[0] + resize.sizes[1], 129) : Tensor();
  if (axes > 1 && info && info->strides.at(1).fixed == 1 &&
      info->strides.back() == info->shape[1]) {
    const Tensor many = Less(3, Size(resize.x, 1));
    result = result ? Or(result, many) : many;
  }
  return result;
}

Tensor Nearest(const Call& c, const Resize& resize, bool exact) {
  const Tensor by_channels = GoesByChannels(c, resize);
  Tensor x = resize.x;
  for (int i = 0; i < std::ssize(resize.sizes); ++i) {
    Tensor places = NearestInGeneral(resize, i, exact);
    if (by_channels) places = Where(by_channels, NearestByChannels(resize, i, exact), places);
    x = Gather(x, Min(places, Size(x, i + 2) - 1), i + 2);
  }
  return x;
}

// Whether each element is simply repeated. Where the step is rounded down, as 1 / 41 is, PyTorch
// stays one sample too long on some.
bool OnlyRepeats(const Resize& resize) {
  return resize.whole_factors && resize.x.dtype() != DType::kFloat64 &&
         std::ranges::all_of(resize.factors,
                             [](double it) { return static_cast<float>(1 / it) >= 1 / it; });
}

// Keys' kernel with a = -0.75, for distances up to 1 or from 1 to 2.
Tensor CubicWeight(Tensor distance, bool near) {
  if (near) return (distance * 1.25 - 2.25) * distance * distance + 1;
  return ((distance * -0.75 + 3.75) * distance - 6) * distance + 3;
}

// Linear or cubic interpolation, written out. With a fractional scale factor, PyTorch places the
// samples by that factor and not by the ratio of the sizes, and ONNX's Resize cannot be given both
// a factor and the sizes.
Tensor Interpolate(const Resize& resize, bool cubic) {
  Tensor x = resize.x;
  for (int i = 0; i < std::ssize(resize.sizes); ++i) {
    const Tensor size = Size(x, i + 2);
    const Tensor step =
        cubic ? Step(resize, i) : Where(Equal(size, resize.sizes[i]), 1, Step(resize, i));
    const Tensor places = (Cast(Range(resize.sizes[i]), DType::kFloat32) + 0.5) * step - 0.5;
    const Tensor below = Op("Floor", {places});
    Tensor sum;
    for (int tap = cubic ? -1 : 0; tap <= (cubic ? 2 : 1); ++tap) {
      const Tensor distance = Op("Abs", {places - below - tap});
      const Tensor weight = cubic ? CubicWeight(distance, tap == 0 || tap == 1) : 1 - distance;
      const Tensor index = Min(Max(Cast(below, DType::kInt64) + tap, 0), size - 1);
      const Tensor term =
          Gather(x, index, i + 2) * AlongAxis(Cast(weight, x.dtype()), i + 2, x.rank());
      sum = sum ? sum + term : term;
    }
    x = sum;
  }
  return x;
}

// `mode` is "nearest", "exact" (nearest to the centre), "linear" or "cubic".
Tensor Upsample(const Call& c, int axes, const std::string& mode, bool antialias) {
  const Resize resize = ReadResize(c, axes);
  const bool nearest = mode == "nearest" || mode == "exact";
  if (nearest && !OnlyRepeats(resize)) return Nearest(c, resize, mode == "exact");
  const bool by_factors = !resize.factors.empty() && !resize.whole_factors;
  if (by_factors && !antialias) return Interpolate(resize, mode == "cubic");
  if (antialias && resize.corners) Refuse("antialias is not supported with align_corners");
  Attributes attributes = {{"mode", nearest ? "nearest" : mode},
                           {"coordinate_transformation_mode", nearest          ? "asymmetric"
                                                              : resize.corners ? "align_corners"
                                                                               : "half_pixel"},
                           {"nearest_mode", "floor"}};
  if (antialias)
    attributes.insert(attributes.end(),
                      {{"antialias", 1}, {"exclude_outside", 1}, {"cubic_coeff_a", -0.5}});
  if (!resize.factors.empty()) {
    std::vector<Real> factors = {1, 1};
    factors.insert(factors.end(), resize.factors.begin(), resize.factors.end());
    for (int i = 0; i < axes && by_factors; ++i) {
      const Tensor rounded = Cast(Size(resize.x, i + 2), DType::kFloat32) * resize.factors[i];
      c.builder.Require(Equal(Cast(rounded, DType::kInt64), resize.sizes[i]),
                        "a size whose product with scale_factor rounds alike in float32");
    }
    return Op("Resize",
              {resize.x, Tensor(), c.builder.Numbers(DType::kFloat32, {axes + 2}, factors)},
              attributes);
  }
  const Tensor sizes = Pack(c.builder, {ShapeOf(resize.x, 0, 2), Concat(resize.sizes, 0)});
  return Op("Resize", {resize.x, Tensor(), Tensor(), sizes}, attributes);
}

Tensor GridSample(Call& c) {
  const bool old = c.builder.opset() < 20;
  if (old && c.Get("input").rank() != 4) Refuse("sampling volumes needs opset 20 or later");
  const std::vector<std::string> modes = {old ? "bilinear" : "linear", "nearest",
                                          old ? "bicubic" : "cubic"};
  const std::vector<std::string> paddings = {"zeros", "border", "reflection"};
  return Op("GridSample", {c.Get("input"), c.Get("grid")},
            {{"mode", modes.at(c.Int("interpolation_mode"))},
             {"padding_mode", paddings.at(c.Int("padding_mode"))},
             {"align_corners", c.Int("align_corners")}});
}

}  // namespace

void AddResampling(Dispatcher& t) {
  const auto add = [&](const std::string& name, int axes, const std::string& mode,
                       bool antialias = false) {
    const std::string start = mode == "linear" || mode == "cubic"
                                  ? "self output_size align_corners "
                                  : "self output_size ";
    const auto convert = [=](Call& c) { return Upsample(c, axes, mode, antialias); };
    t.Add(name + ".vec", start + "scale_factors", convert);
    t.Add(name,
          start + (axes == 1   ? "scales"
                   : axes == 2 ? "scales_h scales_w"
                               : "scales_d scales_h scales_w"),
          convert);
  };
  for (const int axes : {1, 2, 3}) {
    add(absl::StrCat("upsample_nearest", axes, "d"), axes, "nearest");
    add(absl::StrCat("_upsample_nearest_exact", axes, "d"), axes, "exact");
  }
  add("upsample_linear1d", 1, "linear");
  add("upsample_bilinear2d", 2, "linear");
  add("upsample_trilinear3d", 3, "linear");
  add("upsample_bicubic2d", 2, "cubic");
  add("_upsample_bilinear2d_aa", 2, "linear", true);
  add("_upsample_bicubic2d_aa", 2, "cubic", true);
  t.Add("grid_sampler grid_sampler_2d grid_sampler_3d",
        "input grid interpolation_mode padding_mode align_corners", GridSample);
}

}  // namespace cairn::exporter

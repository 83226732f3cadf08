// Operators that rearrange, cut, join or pad.
#include <algorithm>
#include <numeric>

#include "worker/export/converters/converters.h"
#include "worker/graph/size_expression.h"

namespace cairn::exporter {
namespace {

// A size's value for made-up values of its symbols, which tells how strides are ordered.
int64_t Sample(const graph::Size& size) {
  if (size.expression.empty()) return size.fixed;
  const auto leaf = [](const graph::SizeExpression& it) -> graph::Number {
    return static_cast<int64_t>(std::hash<std::string>()(it.name) % 50 + 50) * 16;
  };
  const auto parsed = graph::SizeExpression::Parse(size.expression);
  const auto number = parsed.ok() ? parsed->Evaluate(leaf) : parsed.status();
  if (!number.ok()) Refuse(number.status().message());
  return std::visit([](auto it) { return static_cast<int64_t>(it); }, *number);
}

Tensor SqueezeAxes(Call& c) {
  Ints axes = c.Has("dim") && c.IntList("dim").empty() ? Ints() : c.Axes("dim");
  const graph::ValueInfo* info = c.ArgumentInfo(0);
  const Shape& shape = info ? info->shape : c.Self().shape();
  std::erase_if(axes, [&](int64_t axis) { return shape[axis].fixed != 1; });
  return Squeeze(c.Self(), axes);
}

Tensor ExpandTo(Call& c) {
  Operands sizes = c.Sizes("size");
  for (Operand& size : sizes) {
    if (size.number == -1) size = 1;
  }
  return Expand(c.Self(), sizes);
}

Tensor Repeat(Call& c) {
  Operands repeats = c.Sizes("repeats");
  while (std::ssize(repeats) < c.Self().rank()) repeats.insert(repeats.begin(), 1);
  const Tensor x = Unsqueeze(c.Self(), Iota(0, std::ssize(repeats) - c.Self().rank()));
  return repeats.empty() ? x : Op("Tile", {x, Pack(c.builder, repeats)});
}

Tensor Join(Call& c) {
  const Tensors all = Promoted(c.List("tensors"));
  Tensors parts = all;
  // PyTorch's cat skips a tensor of the shape [0], whatever the rank of the others.
  std::erase_if(parts, [](Tensor x) { return x.shape() == Shape{{0}}; });
  return parts.empty() ? all.at(0) : Concat(parts, c.Int("dim", 0));
}

Tensors SplitInto(const Call& c, const Operands& sizes) {
  if (sizes.size() == 1) return {c.Self()};
  // Outside the model's guards a size may be negative, on which ONNX Runtime crashes.
  const Tensor packed = Pack(c.builder, sizes), safe = packed->data ? packed : Max(packed, 0);
  return Ops("Split", {c.Self(), safe}, {{"axis", c.Axis("dim")}}, static_cast<int>(sizes.size()));
}

// The last part takes the rest.
Tensors SplitEvery(const Call& c, Tensor size) {
  const int64_t count = std::ssize(c.node.results);
  Operands sizes(count - 1, size);
  sizes.emplace_back(Size(c.Self(), c.Axis("dim")) - size * (count - 1));
  return SplitInto(c, sizes);
}

Tensor Narrow(Call& c) {
  const Tensor size = Size(c.Self(), c.Axis("dim"));
  Tensor start = Pack(c.builder, c.Sizes("start"));
  if (Known(start).value_or(-1) < 0) start = Where(Less(start, 0), start + size, start);
  const Tensor length = c.Get("length"),
               part = Slice(c.Self(), c.Axis("dim"), start, length + start);
  if (length->sizes && part.value != c.Self().value)
    part->shape->at(c.Axis("dim")) = length->sizes->at(0);
  return part;
}

Tensor Roll(Call& c) {
  const Operands shifts = c.Sizes("shifts");
  const Ints axes = c.IntList("dims");
  Tensor x = axes.empty() ? Flatten(c.Self()) : c.Self();
  for (size_t i = 0; i < shifts.size(); ++i) {
    const int64_t axis = axes.empty() ? 0 : axes.at(i);
    const Tensor cut = Remainder(-Pack(c.builder, {shifts[i]}), Max(Size(x, axis), 1));
    x = Concat({Slice(x, axis, cut, kEnd), Slice(x, axis, 0, cut)}, axis);
  }
  return axes.empty() ? Reshape(x, {ShapeOf(c.Self())}) : x;
}

Tensor Diagonal(Call& c) {
  const int64_t offset = c.Int("offset", 0);
  const int first = c.Axis("dim1", 0), second = c.Axis("dim2", 1);
  Ints order = Iota(0, c.Self().rank());
  std::erase_if(order, [&](int64_t axis) { return axis == first || axis == second; });
  order.insert(order.end(), {first, second});
  const Tensor x = Permute(c.Self(), order), width = Size(x, -1);
  const int64_t row = std::max<int64_t>(-offset, 0), column = std::max<int64_t>(offset, 0);
  const Tensor count = Max(Min(Size(x, -2) - row, width - column), 0);
  return Gather(Flatten(x, -2), Range(count) * (width + 1) + (width * row + column), -1);
}

Tensor PixelShuffle(Call& c, bool inverse) {
  const Tensor x = c.Self();
  const int64_t factor = c.Int("factor");
  const Tensor channels = Size(x, -3), height = Size(x, -2), width = Size(x, -1);
  if (inverse) {
    const Tensor blocks = Reshape(x, {-1, height / factor, factor, width / factor, factor});
    return Reshape(
        Permute(blocks, {0, 2, 4, 1, 3}),
        {ShapeOf(x, 0, -3), channels * (factor * factor), height / factor, width / factor});
  }
  const Tensor images = x.rank() == 4 ? x : Reshape(x, {-1, ShapeOf(x, -3)});
  return Reshape(
      Op("DepthToSpace", {images}, {{"blocksize", factor}, {"mode", "CRD"}}),
      {ShapeOf(x, 0, -3), channels / (factor * factor), height * factor, width * factor});
}

void AddReshapes(Dispatcher& t) {
  t.Add("view reshape _unsafe_view view_copy _reshape_alias _reshape_copy", "self size",
        [](Call& c) { return Reshape(c.Self(), c.Sizes("size")); });
  t.Add("view_as reshape_as", "self other",
        [](Call& c) { return Reshape(c.Self(), {ShapeOf(c.Get("other"))}); });
  t.Add("flatten.using_ints ravel", "self start_dim end_dim",
        [](Call& c) { return Flatten(c.Self(), c.Axis("start_dim"), c.Axis("end_dim", -1)); });
  t.Add("unflatten.int", "self dim sizes", [](Call& c) {
    const Tensor x = c.Self(), sizes = Pack(c.builder, c.Sizes("sizes"));
    return Reshape(x, {ShapeOf(x, 0, c.Axis("dim")), sizes, ShapeOf(x, c.Axis("dim") + 1)});
  });
  t.Add("squeeze squeeze.dim squeeze.dims squeeze_copy squeeze_copy.dim squeeze_copy.dims",
        "self dim", SqueezeAxes);
  t.Add("unsqueeze unsqueeze_copy", "self dim",
        [](Call& c) { return Unsqueeze(c.Self(), {c.Int("dim")}); });
  t.Add("expand expand_copy broadcast_to", "self size", ExpandTo);
  t.Add("expand_as", "self other",
        [](Call& c) { return Expand(c.Self(), {ShapeOf(c.Get("other"))}); });
  t.Add("repeat tile", "self repeats", Repeat);
  t.Add("resize resize_", "self size", [](Call& c) {
    const Tensor sizes = Pack(c.builder, c.Sizes("size")), flat = Flatten(c.Self());
    return Reshape(Pad(flat, {0}, {Reduce("Prod", sizes, {0}, true) - Size(flat, 0)}), {sizes});
  });
  t.Add("permute permute_copy", "self dims",
        [](Call& c) { return Permute(c.Self(), c.Axes("dims")); });
  t.Add("transpose.int transpose_copy.int swapaxes swapdims t t_copy", "self dim0 dim1",
        [](Call& c) { return SwapAxes(c.Self(), c.Int("dim0", 0), c.Int("dim1", 1)); });
  t.Add("mT", "self", [](Call& c) { return SwapAxes(c.Self(), -2, -1); });
  t.Add("numpy_T", "self", [](Call& c) {
    const Ints axes = Iota(0, c.Self().rank());
    return Permute(c.Self(), {axes.rbegin(), axes.rend()});
  });
  t.Add("movedim.int moveaxis.int", "self source destination",
        [](Call& c) { return MoveAxis(c.Self(), c.Int("source"), c.Int("destination")); });
  t.Add("pixel_shuffle", "self factor", [](Call& c) { return PixelShuffle(c, false); });
  t.Add("pixel_unshuffle", "self factor", [](Call& c) { return PixelShuffle(c, true); });
}

void AddParts(Dispatcher& t) {
  t.Add("slice.Tensor slice_copy.Tensor", "self dim start end step", [](Call& c) {
    const Operand start = c.Has("start") ? c.Sizes("start")[0] : Operand(0);
    const Operand end = c.Has("end") ? c.Sizes("end")[0] : Operand(kEnd);
    return Slice(c.Self(), c.Axis("dim"), start, end, c.Int("step", 1));
  });
  t.Add("narrow narrow_copy", "self dim start length", Narrow);
  t.Add("select.int select_copy.int", "self dim index",
        [](Call& c) { return Gather(c.Self(), c.Get("index"), c.Axis("dim")); });
  t.Add("split_with_sizes split_with_sizes_copy split.sizes unsafe_split_with_sizes",
        "self sizes dim", [](Call& c) { return SplitInto(c, c.Sizes("sizes")); });
  t.Add("split.Tensor split_copy.Tensor unsafe_split.Tensor", "self size dim",
        [](Call& c) { return SplitEvery(c, c.Get("size")); });
  t.Add("chunk unsafe_chunk", "self chunks dim", [](Call& c) {
    return SplitEvery(c, (Size(c.Self(), c.Axis("dim")) + (c.Int("chunks") - 1)) / c.Int("chunks"));
  });
  t.Add("unbind.int unbind_copy.int", "self dim", [](Call& c) {
    Tensors parts(c.node.results.size());
    for (int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = Select(c.Self(), c.Axis("dim"), i);
    return parts;
  });
  t.Add("cat concat concatenate", "tensors dim", Join);
  t.Add("diff", "self n dim prepend append", [](Call& c) {
    if (c.Int("n", 1) == 0) return c.Self();
    const int axis = c.Axis("dim", -1);
    Tensors parts = {c.Get("prepend"), c.Self(), c.Get("append")};
    std::erase_if(parts, [](Tensor it) { return !it; });
    Tensor x = Concat(Promoted(parts), axis);
    for (int64_t i = 0; i < c.Int("n", 1); ++i) {
      const Tensor later = Slice(x, axis, 1, kEnd), earlier = Slice(x, axis, 0, -1);
      x = x.dtype() == DType::kBool ? Op("Xor", {later, earlier}) : later - earlier;
    }
    return x;
  });
  t.Add("stack", "tensors dim",
        [](Call& c) { return Stack(Promoted(c.List("tensors")), c.Int("dim", 0)); });
  t.Add("unfold unfold_copy", "self dimension size step", [](Call& c) {
    const Tensor x = c.Self().rank() == 0 ? Flatten(c.Self()) : c.Self();
    const int axis = c.Axis("dimension");
    const Tensor windows = Windows(x, axis, c.Sizes("size")[0], c.Sizes("step")[0]);
    return c.Self().rank() == 0 ? Flatten(windows) : MoveAxis(windows, axis + 1, -1);
  });
  t.Add("diagonal diagonal_copy", "self offset dim1 dim2", Diagonal);
  t.Add("as_strided as_strided_copy", "self size stride storage_offset", [](Call& c) {
    const StridedView view(c);
    return Gather(Flatten(Permute(c.Self(), view.order)), view.places, 0);
  });
}

}  // namespace

StridedView::StridedView(const Call& c) : order(Iota(0, c.Self().rank())) {
  const graph::ValueInfo* info = c.ArgumentInfo(0);
  if (info == nullptr) Refuse("the strides of its argument are not known");
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t i) { return Sample(info->strides[i]); });
  int64_t dense = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const int64_t size = Sample(info->shape[*axis]);
    if (size != 1 && Sample(info->strides[*axis]) != dense) {
      Refuse("its argument is a view with gaps; call contiguous() on it first");
    }
    dense *= size;
  }
  places = c.builder.Scalar(DType::kInt64, 0);
  if (c.Has("storage_offset")) {
    places = c.Get("storage_offset") - c.context.Compute(info->storage_offset);
    c.builder.Require(Not(Less(places, 0)), "as_strided to stay within its argument");
  }
  const Tensors sizes = c.List("size"), strides = c.List("stride");
  for (int i = 0; i < std::ssize(sizes); ++i) {
    places = AlongAxis(Range(sizes[i]) * strides.at(i), i, std::ssize(sizes)) + places;
  }
}

// `pairs` is as PyTorch gives it: before and after, from the last axis backwards.
Tensor PadAs(Tensor x, const Operands& pairs, const std::string& mode, const Operand& fill) {
  Operands before, after;
  for (size_t i = pairs.size(); i >= 2; i -= 2) {
    before.push_back(pairs[i - 2]);
    after.push_back(pairs[i - 1]);
  }
  const bool crops = std::ranges::any_of(pairs, [](auto& it) { return it.number.value_or(0) < 0; });
  if (mode != "circular" && !crops)
    return Pad(x, before, after, fill, mode == "replicate" ? "edge" : mode);
  if (mode == "constant") {
    // ONNX Runtime 1.23 leaves the result unwritten if a Pad crops a whole axis and also adds to
    // it.
    const auto only = [](bool negative, Operands amounts) {
      for (Operand& it : amounts) it = (it.number.value_or(0) < 0) == negative ? it : Operand(0);
      return amounts;
    };
    const Tensor grown = Pad(x, only(false, before), only(false, after), fill);
    return Pad(grown, only(true, before), only(true, after), fill);
  }
  for (size_t i = 0; i < before.size(); ++i) {
    const int axis = x.rank() - static_cast<int>(before.size() - i);
    const Tensor size = Size(x, axis), last = size - 1;
    Tensor places = Range(size + before[i] + after[i]) - before[i];
    if (mode == "circular" && crops) Refuse("circular padding cannot be negative");
    if (mode == "circular") places = Remainder(places, size);
    if (mode == "replicate") places = Min(Max(places, 0), last);
    if (mode == "reflect") places = last - Op("Abs", {last - Op("Abs", {places})});
    x = Gather(x, places, axis);
  }
  return x;
}

void AddViews(Dispatcher& t) {
  AddReshapes(t);
  AddParts(t);
  t.Add("flip", "self dims", [](Call& c) {
    Tensor x = c.Self();
    if (x.rank() == 0) return x;
    for (const int64_t axis : c.IntList("dims")) x = Flip(x, axis);
    return x;
  });
  t.Add("roll", "self shifts dims", Roll);
  for (const int64_t upper : {0, 1}) {
    t.Add(upper ? "triu" : "tril", "self diagonal", [upper](Call& c) {
      return Op("Trilu", {c.Self(), c.Get("diagonal")}, {{"upper", upper}});
    });
  }
  const auto pad = [](const std::string& mode) {
    return [mode](Call& c) {
      const Operand fill = c.Has("value") ? Operand(c.Get("value", c.Self().dtype())) : Operand(0);
      return PadAs(c.Self(), c.Sizes("pad"), c.Text("mode", mode), fill);
    };
  };
  t.Add("pad", "self pad mode value", pad("constant"));
  t.Add("constant_pad_nd", "self pad value", pad("constant"));
  t.Add("reflection_pad1d reflection_pad2d reflection_pad3d", "self pad", pad("reflect"));
  t.Add("replication_pad1d replication_pad2d replication_pad3d", "self pad", pad("replicate"));
  t.Add("_pad_circular", "self pad", pad("circular"));
}

}  // namespace cairn::exporter

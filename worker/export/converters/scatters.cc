// Operators that write by index. Functionalisation turns writes through views into these.
#include <algorithm>

#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

// `reduction` is PyTorch's word, or empty to overwrite. ScatterND is not used for sums, since ONNX
// Runtime's loses some when threads meet at one index.
Tensor Scatter(Tensor x, int axis, Tensor index, Tensor updates, const std::string& reduction,
               bool include_self = true) {
  static const std::map<std::string, const char*> reductions = {
      {"", "none"},    {"add", "add"},      {"sum", "add"},  {"mean", "add"},
      {"prod", "mul"}, {"multiply", "mul"}, {"amax", "max"}, {"amin", "min"}};
  const DType dtype = x.dtype();
  const std::string op = reductions.at(reduction);
  if (op != "none" && (IsHalf(dtype) || dtype == DType::kBool)) x = Widened(x);
  updates = Cast(updates, x.dtype());
  const auto apply = [&](Tensor into, Tensor values, const std::string& how) {
    return Op("ScatterElements", {into, index, values}, {{"axis", axis}, {"reduction", how}});
  };
  if (!include_self) {
    const Real neutral = op == "max"   ? Lowest(x.dtype())
                         : op == "min" ? Highest(x.dtype())
                                       : op == "mul";
    x = apply(x, FullLike(updates, neutral), "none");
  }
  Tensor result = apply(x, updates, op);
  if (IsFloat(x.dtype()) && (op == "max" || op == "min")) {
    // ONNX Runtime's comparisons skip NaN, and PyTorch's keep it.
    const Tensor marks = apply(Cast(IsNan(x), x.dtype()), Cast(IsNan(updates), x.dtype()), "max");
    result = Where(Less(0, marks), kNan, result);
  }
  if (reduction == "mean") {
    const Tensor counts = Max(apply(FullLike(x, include_self), FullLike(updates, 1), "add"), 1);
    result = IsFloat(x.dtype()) ? result / counts : FloorDivide(result, counts);
  }
  return Cast(result, dtype);
}

// Whole slices of `axis`, one for each element of the vector `index`.
Tensor ScatterSlices(Tensor x, int axis, Tensor index, Tensor updates, const std::string& reduction,
                     bool include_self = true) {
  if (x.rank() == 0)
    return Item(ScatterSlices(Flatten(x), 0, index, updates, reduction, include_self));
  index = Flatten(Cast(index, DType::kInt64));
  const Operands sizes = {ShapeOf(x, 0, axis), Size(index, 0), ShapeOf(x, axis + 1)};
  return Scatter(x, axis, Expand(AlongAxis(index, axis, x.rank()), sizes), Expand(updates, sizes),
                 reduction, include_self);
}

Tensor ScatterElements(const Call& c, const std::string& reduction) {
  const auto with_axis = [](Tensor it) { return it.rank() == 0 ? Flatten(it) : it; };
  const Tensor index = with_axis(c.Get("index"));
  Tensor source = c.Get("src", c.Self().dtype());
  if (source.rank() == 0) source = Expand(source, {ShapeOf(index)});
  for (int axis = 0; axis < index.rank(); ++axis) {
    if (source.dim(axis) != index.dim(axis)) source = Slice(source, axis, 0, Size(index, axis));
  }
  const Tensor result = Scatter(with_axis(c.Self()), c.Axis("dim"), index, source, reduction,
                                c.Flag("include_self", true));
  return c.Self().rank() == 0 ? Item(result) : result;
}

Tensor Unpermute(Tensor x, const Ints& order) {
  Ints inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return Permute(x, inverse);
}

Tensor IndexPut(Call& c) {
  const Tensor x = c.Self();
  const Tensors given = c.List("indices");
  const bool accumulate = c.Flag("accumulate");
  Tensor values = c.Get("values", x.dtype());
  while (values.rank() > 0 && values.dim(0).fixed == 1) values = Squeeze(values, {0});
  // For x[mask] = values with the same values at every chosen place, a Where is enough.
  const Tensor mask = given.at(given.size() - 1);
  const bool alone = std::ranges::count(given, nullptr, &Tensor::value) + 1 == std::ssize(given);
  if (alone && mask && mask.dtype() == DType::kBool && !accumulate) {
    const int64_t trailing = x.rank() - mask.rank() - (std::ssize(given) - 1);
    if (values.rank() <= trailing) {
      return Where(Unsqueeze(mask, Iota(mask.rank(), mask.rank() + trailing)), values, x);
    }
  }
  const Indexed by(x, given);
  const int count = static_cast<int>(by.axes.size());
  const Tensor moved = Permute(x, by.order), coordinates = by.Coordinates();
  values = Expand(values, {ShapeOf(moved, count, count + by.place), ShapeOf(coordinates, 0, -1),
                           ShapeOf(moved, count + by.place)});
  Ints order = Iota(0, values.rank());
  std::rotate(order.begin(), order.begin() + by.place,
              order.begin() + by.place + coordinates.rank() - 1);
  values = Permute(values, order);
  if (!accumulate) return Unpermute(Op("ScatterND", {moved, coordinates, values}), by.order);
  // Sums cannot use ScatterND (see Scatter), so the indexed axes are flattened into one.
  Tensor places;
  for (int i = 0; i < count; ++i) {
    const Tensor index = Select(coordinates, -1, i), size = Item(Size(moved, i));
    const Tensor positive = Where(Less(index, 0), index + size, index);
    places = places ? places * size + positive : positive;
  }
  const Tensor rows = Flatten(Unsqueeze(values, {0}), 0, coordinates.rank() - 1);
  const Tensor sums = ScatterSlices(Flatten(moved, 0, count - 1), 0, places, rows, "add");
  return Unpermute(Reshape(sums, {ShapeOf(moved)}), by.order);
}

// Puts `part` in place of as many slices, from `start` on.
Tensor Splice(Tensor x, int axis, const Operand& start, Tensor part) {
  part = Cast(part, x.dtype());
  const Tensor before = Slice(x, axis, 0, start);
  return Concat({before, part, Slice(x, axis, Size(before, axis) + Size(part, axis), kEnd)}, axis);
}

Tensor SliceScatter(Call& c) {
  const Tensor x = c.Self(), part = c.Get("src", x.dtype());
  const int axis = c.Axis("dim");
  const Operand start = c.Has("start") ? c.Sizes("start")[0] : Operand(0);
  const Operand end = c.Has("end") ? c.Sizes("end")[0] : Operand(kEnd);
  if (const int64_t step = c.Int("step", 1); step != 1) {
    return ScatterSlices(x, axis, Slice(Range(Size(x, axis)), 0, start, end, step), part, "");
  }
  return start.number == 0 && end.number == kEnd ? part : Splice(x, axis, start, part);
}

// Writes `src` where the view that `op` takes of `self` lies. To find those places, it takes the
// same view of a tensor that holds each element's own index.
Tensor ScatterThrough(const std::string& op, Call& c) {
  const Tensor x = c.Self(), flat = Flatten(x);
  Call view = c;
  view.arguments[0] = {Reshape(Range(Size(flat, 0)), {ShapeOf(x)})};
  view.arguments.erase(view.arguments.begin() + 1);
  const Tensor places = BuiltInConverters().Find(op)(view).tensors[0];
  return Reshape(Scatter(flat, 0, Flatten(places), Flatten(c.Get("src")), ""), {ShapeOf(x)});
}

Tensor MaxUnpool(Call& c) {
  const Operands sizes = c.Sizes("output_size");
  const int first = c.Self().rank() - static_cast<int>(sizes.size());
  const Tensor kept = ShapeOf(c.Self(), 0, first), all = Pack(c.builder, sizes);
  const Tensor zeros = Flatten(Full(c.builder, {kept, all}, c.Self().dtype(), 0), first);
  return Reshape(
      Scatter(zeros, first, Flatten(c.Get("indices"), first), Flatten(c.Self(), first), ""),
      {kept, all});
}

Tensor Histogram(Call& c) {
  const Tensor x = Widened(Flatten(c.Self()));
  const int64_t bins = c.Int("bins", 100);
  const bool given = c.Float("min", 0) != c.Float("max", 0);
  Tensor low = given ? c.builder.Scalar(x.dtype(), c.Float("min", 0)) : Reduce("Min", x, {0});
  Tensor high = given ? c.builder.Scalar(x.dtype(), c.Float("max", 0)) : Reduce("Max", x, {0});
  const Tensor margin = Cast(Equal(low, high), x.dtype());
  low = low - margin;
  high = high + margin;
  const Tensor inside = And(Op("LessOrEqual", {low, x}), Op("LessOrEqual", {x, high}));
  const Tensor bin = Cast(Where(inside, (x - low) * bins / (high - low), 0), DType::kInt64);
  return Scatter(Full(c.builder, {bins}, x.dtype(), 0), 0, Min(bin, bins - 1), inside, "add");
}

Tensor Bincount(Call& c) {
  const Tensor x = c.Get("self", DType::kInt64);
  const Tensor bins = Max(Reduce("Max", Pad(x, {0}, {1}, -1), {0}) + 1, c.Int("minlength", 0));
  const Tensor weights = c.Has("weights") ? c.Get("weights") : FullLike(x, 1);
  return Scatter(Full(c.builder, {bins}, weights.dtype(), 0), 0, x, weights, "add");
}

}  // namespace

void AddScatters(Dispatcher& t) {
  t.Add("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two",
        "self dim index src reduce", [](Call& c) { return ScatterElements(c, c.Text("reduce")); });
  t.Add("scatter_add", "self dim index src", [](Call& c) { return ScatterElements(c, "add"); });
  t.Add("index_put _unsafe_index_put", "self indices values accumulate", IndexPut);
  t.Add("index_copy index_fill.int_Scalar index_fill.int_Tensor index_reduce",
        "self dim index source reduce", [](Call& c) {
          return ScatterSlices(c.Self(), c.Axis("dim"), c.Get("index"),
                               c.Get("source", c.Self().dtype()), c.Text("reduce"),
                               c.Flag("include_self", true));
        });
  t.Add("index_add", "self dim index source", [](Call& c) {
    const Tensor source = c.Get("source") * c.Float("alpha", 1);
    return ScatterSlices(c.Self(), c.Axis("dim"), c.Get("index"), source, "add");
  });
  t.Add("slice_scatter", "self src dim start end step", SliceScatter);
  t.Add("select_scatter", "self src dim index", [](Call& c) {
    return Splice(c.Self(), c.Axis("dim"), c.Sizes("index")[0],
                  Unsqueeze(c.Get("src"), {c.Axis("dim")}));
  });
  t.Add("diagonal_scatter", "self src",
        [](Call& c) { return ScatterThrough("aten::diagonal", c); });
  t.Add("as_strided_scatter", "self src",
        [](Call& c) { return ScatterThrough("aten::as_strided", c); });
  t.Add("masked_scatter", "self mask source", [](Call& c) {
    const Tensor x = Expand(c.Self(), {ShapeOf(c.Get("mask"))});
    const Tensor places =
        Select(Op("NonZero", {Flatten(Expand(c.Get("mask"), {ShapeOf(x)}))}), 0, 0);
    const Tensor values = Slice(Flatten(c.Get("source")), 0, 0, Size(places, 0));
    return Reshape(Scatter(Flatten(x), 0, places, values, ""), {ShapeOf(x)});
  });
  t.Add("max_unpool2d max_unpool3d", "self indices output_size", MaxUnpool);
  t.Add("put", "self index source accumulate", [](Call& c) {
    const Tensor flat = Scatter(Flatten(c.Self()), 0, Flatten(c.Get("index")),
                                Flatten(c.Get("source")), c.Flag("accumulate") ? "add" : "");
    return Reshape(flat, {ShapeOf(c.Self())});
  });
  t.Add("histc", "self bins min max", Histogram);
  t.Add("bincount", "self weights minlength", Bincount);
  t.Add("embedding_dense_backward",
        "grad_output indices num_weights padding_idx scale_grad_by_freq", [](Call& c) {
          const Tensor indices = Flatten(c.Get("indices", DType::kInt64));
          Tensor rows =
              Reshape(c.Get("grad_output"), {Size(indices, 0), Size(c.Get("grad_output"), -1)});
          rows = Where(Unsqueeze(Equal(indices, c.Int("padding_idx")), {1}), 0, rows);
          const Tensor zeros =
              Full(c.builder, {c.Get("num_weights"), Size(rows, 1)}, rows.dtype(), 0);
          const Tensor sums = ScatterSlices(zeros, 0, indices, rows, "add");
          if (!c.Flag("scale_grad_by_freq")) return sums;
          return sums / Max(ScatterSlices(zeros, 0, indices, FullLike(rows, 1), "add"), 1);
        });
}

}  // namespace cairn::exporter

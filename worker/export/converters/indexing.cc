// Operators that read by index, and those that find indices.
#include <algorithm>

#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

// One row for each axis of `x`.
Tensor NonZero(Tensor x) { return Op("NonZero", {Cast(x, DType::kBool)}); }

Tensor Index(Call& c) {
  const Tensor x = c.Self();
  const Indexed by(x, c.List("indices"));
  if (by.axes.size() == 1) return Gather(x, by.indices[0], by.axes[0]);
  const Tensor coordinates = by.Coordinates();
  const Tensor found = Op("GatherND", {Permute(x, by.order), coordinates});
  if (!found->shape) found->shape = Shape();  // ONNX infers none for a single element.
  Ints order = Iota(0, found.rank());
  const auto indexed_end = order.begin() + coordinates.rank() - 1;
  std::rotate(order.begin(), indexed_end, indexed_end + by.place);
  return Permute(found, order);
}

// For each of `values`, how many of the last axis of `sorted` are below it. NaN is above them all.
Tensor SearchSorted(Tensor sorted, Tensor values, bool right) {
  const Tensors in = Promoted({sorted, values});
  const auto is_above = [&](Tensor value, Tensor bound) {
    return Not(right ? Less(value, bound) : AtMost(value, bound));
  };
  // Fixed boundaries are mostly few, and counting them needs no loop.
  if (sorted->data && sorted.rank() == 1) {
    return Reduce("Sum", Longs(is_above(AsColumn(in[1]), in[0])), {-1});
  }
  // It bisects as PyTorch does, and so agrees with it even where the order is broken.
  const Tensor size = Item(Size(sorted, -1)),
               zeros = Full(size.builder(), {ShapeOf(values)}, DType::kInt64, 0);
  const auto is_open = [](const Tensors& now) { return AnyOf(Less(now[0], now[1])); };
  return LoopWhile(size, {zeros, zeros + size}, is_open, [&](Tensor, const Tensors& now) {
    const Tensor middle = (now[0] + now[1]) / 2, place = Min(middle, size - 1);
    const Tensor bound = sorted.rank() == 1 ? Gather(in[0], place, 0) : TakeAlong(in[0], place, -1);
    const Tensor rises = And(Less(now[0], now[1]), is_above(in[1], bound));
    return Tensors{Where(rises, middle + 1, now[0]), Where(rises, now[1], middle)};
  })[0];
}

// For each of `total` places, the number of the last run that starts at or before it.
Tensor RunNumbers(Tensor starts, Tensor total) {
  const Tensor marks =
      Op("ScatterElements",
         {Full(starts.builder(), {total + 1}, DType::kInt64, 0), starts, FullLike(starts, 1)},
         {{"reduction", "add"}});
  return Slice(Op("CumSum", {marks, 0}), 0, 0, total) - 1;
}

// Each index i, repeats[i] times: [2, 0, 1] gives [0, 0, 2].
Tensor RepeatedPlaces(Tensor repeats) {
  repeats = Cast(repeats, DType::kInt64);
  return RunNumbers(Op("CumSum", {repeats, 0}, {{"exclusive", 1}}),
                    Reduce("Sum", repeats, {0}, true));
}

Tensor RepeatInterleave(Call& c) {
  const Tensor x = c.Has("dim") ? c.Self() : Flatten(c.Self()), repeats = c.Get("repeats");
  const int axis = c.Axis("dim");
  if (!repeats.is_number) return Gather(x, RepeatedPlaces(Expand(repeats, {Size(x, axis)})), axis);
  const Tensor copies = Expand(Unsqueeze(x, {axis + 1}), {repeats, Ints(x.rank() - axis - 1, 1)});
  return Flatten(copies, axis, axis + 1);
}

Tensors EmbeddingBag(Call& c) {
  constexpr int64_t kMean = 1, kMax = 2;
  const int64_t mode = c.Int("mode", 0);
  const Tensor weight = c.Get("weight"), offsets = c.Get("offsets", DType::kInt64);
  Tensor indices = c.Get("indices", DType::kInt64);
  const Tensor bags = Size(offsets, 0) - c.Int("include_last_offset", 0);
  // Indices that belong to no bag, such as the padding, go to an extra bag that is cut off at the
  // end.
  Tensor bag = RunNumbers(offsets, Size(indices, 0));
  if (const int64_t padding = c.Int("padding_idx", -1); padding >= 0) {
    bag = Where(Equal(indices, padding), bags, bag);
  }
  Tensor rows = Widened(Gather(weight, indices, 0));
  if (c.Has("per_sample_weights"))
    rows = rows * Unsqueeze(c.Get("per_sample_weights", rows.dtype()), {1});
  const auto collect = [&](Tensor values, const char* reduction, Real start) {
    const Tensor empty = Full(c.builder, {bags + 1, Size(values, 1)}, values.dtype(), start);
    const Tensor places = Expand(Unsqueeze(bag, {1}), {ShapeOf(values)});
    return Slice(Op("ScatterElements", {empty, places, values}, {{"reduction", reduction}}), 0, 0,
                 bags);
  };
  const Tensor counts = collect(Full(c.builder, {Size(bag, 0), 1}, rows.dtype(), 1), "add", 0);
  if (mode == kMax) return {Where(Equal(counts, 0), 0, collect(rows, "max", -kInfinity))};
  const Tensor sums = collect(rows, "add", 0);
  return {mode == kMean ? sums / Max(counts, 1) : sums};
}

Tensors Unique(Call& c) {
  const bool flat = !c.Has("dim");
  const Tensors found =
      Ops("Unique", {c.Self()}, flat ? Attributes() : Attributes{{"axis", c.Axis("dim")}}, 4);
  const Tensor none = c.builder.Vector({});
  const Tensor inverse = flat ? Reshape(found[2], {ShapeOf(c.Self())}) : found[2];
  return {found[0], c.Flag("return_inverse") || !flat ? inverse : none,
          c.Flag("return_counts") || !flat ? found[3] : none};
}

Tensors UniqueConsecutive(Call& c) {
  const bool flat = !c.Has("dim") || c.Self().rank() == 0;
  const Tensor x = flat ? Flatten(c.Self()) : MoveAxis(c.Self(), c.Axis("dim"), 0),
               size = Size(x, 0);
  const Tensor changes =
      AnyAlong(Not(Equal(Slice(x, 0, 1, kEnd), Slice(x, 0, 0, -1))), Iota(1, x.rank()));
  const Tensor first = Slice(Pad(changes, {1}, {0}, 1), 0, 0, size);
  const Tensor starts = Select(NonZero(first), 0, 0), none = c.builder.Vector({});
  const Tensor inverse = Op("CumSum", {Cast(first, DType::kInt64), 0}) - 1;
  const Tensor counts = Slice(Concat({starts, size}, 0), 0, 1, kEnd) - starts;
  if (!flat) return {Gather(c.Self(), starts, c.Axis("dim")), inverse, counts};
  return {Gather(x, starts, 0),
          c.Flag("return_inverse") ? Reshape(inverse, {ShapeOf(c.Self())}) : none,
          c.Flag("return_counts") ? counts : none};
}

}  // namespace

Indexed::Indexed(Tensor x, const Tensors& given) {
  int64_t axis = 0;
  for (const Tensor index : given) {
    const bool is_mask = index && (index.dtype() == DType::kBool || index.dtype() == DType::kUInt8);
    if (is_mask && index.rank() == 0) Refuse("a mask with no axes is not supported");
    const Tensor rows = is_mask ? NonZero(index) : Tensor();
    for (int i = 0; i < (is_mask ? index.rank() : 1); ++i, ++axis) {
      if (!index) continue;
      axes.push_back(axis);
      indices.push_back(is_mask ? Select(rows, 0, i) : Cast(index, DType::kInt64));
    }
  }
  if (axes.empty()) Refuse("it has no index");
  order = axes;
  for (const int64_t other : Iota(0, x.rank())) {
    if (std::ranges::count(axes, other) == 0) order.push_back(other);
  }
  const bool adjacent = axes.back() - axes.front() + 1 == std::ssize(axes);
  place = adjacent ? static_cast<int>(axes.front()) : 0;
}

Tensor Indexed::Coordinates() const {
  Tensors spread = indices;
  if (!std::ranges::all_of(indices, [&](Tensor it) { return it.shape() == indices[0].shape(); })) {
    Tensor all = indices[0];
    for (size_t i = 1; i < indices.size(); ++i) all = all + indices[i];
    for (Tensor& index : spread) index = Expand(index, {ShapeOf(all)});
  }
  return Stack(spread, -1);
}

void AddIndexing(Dispatcher& t) {
  t.Add("index.Tensor _unsafe_index.Tensor", "self indices", Index);
  t.Add("embedding", "weight indices",
        [](Call& c) { return Gather(c.Get("weight"), c.Get("indices"), 0); });
  t.Add("embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only",
        "weight indices offsets scale_grad_by_freq mode sparse per_sample_weights "
        "include_last_offset padding_idx",
        EmbeddingBag);
  t.Add("index_select", "self dim index", [](Call& c) {
    return c.Self().rank() == 0 ? c.Self()
                                : Gather(c.Self(), Flatten(c.Get("index")), c.Axis("dim"));
  });
  t.Add("gather", "self dim index", [](Call& c) {
    const Tensor x = c.Self(), index = c.Get("index");
    // An index without elements may have any type and rank.
    if (std::ranges::count(index.shape(), 0, &Dim::fixed) > 0) return FullLike(index, 0);
    if (x.rank() > 0 && index.rank() > 0) {
      return Op("GatherElements", {x, index}, {{"axis", c.Axis("dim")}});
    }
    return Gather(Flatten(x), index, 0);
  });
  t.Add("take", "self index", [](Call& c) { return Gather(Flatten(c.Self()), c.Get("index"), 0); });
  t.Add("masked_select", "self mask", [](Call& c) {
    const Tensor x = Expand(c.Self(), {ShapeOf(c.Get("mask"))});
    return Op("Compress", {Flatten(x), Flatten(Expand(c.Get("mask"), {ShapeOf(x)}))},
              {{"axis", 0}});
  });
  t.Add("nonzero argwhere", "self", [](Call& c) {
    if (c.Self().rank() > 0) return SwapAxes(NonZero(c.Self()), 0, 1);
    return Full(c.builder, {Cast(c.Get("self", DType::kBool), DType::kInt64), 0}, DType::kInt64, 0);
  });
  t.Add("nonzero_static", "self", [](Call& c) {
    const Tensor size = c.Get("size");
    if (c.Self().rank() == 0) return Full(c.builder, {size, 0}, DType::kInt64, 0);
    const Tensor filler =
        Full(c.builder, {c.Self().rank(), size}, DType::kInt64, c.Int("fill_value", -1));
    return SwapAxes(Slice(Concat({NonZero(c.Self()), filler}, 1), 1, 0, size), 0, 1);
  });
  t.Add("one_hot", "self num_classes", [](Call& c) {
    const Tensor x = c.Self();
    const bool counted = !c.Has("num_classes") || Known(c.Get("num_classes")) == -1;
    const Tensor classes = counted ? Reduce("Max", x, Iota(0, x.rank())) + 1 : c.Get("num_classes");
    return Equal(Unsqueeze(x, {-1}), Range(classes));
  });
  t.Add("repeat_interleave.Tensor", "repeats",
        [](Call& c) { return RepeatedPlaces(c.Get("repeats")); });
  t.Add("repeat_interleave.self_int repeat_interleave.self_Tensor", "self repeats dim",
        RepeatInterleave);
  t.Add("bucketize.Tensor bucketize.Scalar", "self boundaries",
        [](Call& c) { return SearchSorted(c.Get("boundaries"), c.Self(), c.Flag("right")); });
  t.Add("searchsorted.Tensor searchsorted.Scalar", "sorted_sequence self", [](Call& c) {
    const Tensor given = c.Get("sorted_sequence");
    return SearchSorted(c.Has("sorter") ? TakeAlong(given, c.Get("sorter"), -1) : given, c.Self(),
                        c.Flag("right") || c.Text("side") == "right");
  });
  t.Add("_unique _unique2", "self sorted return_inverse return_counts", Unique);
  t.Add("unique_dim", "self dim sorted return_inverse return_counts", Unique);
  t.Add("unique_consecutive", "self return_inverse return_counts dim", UniqueConsecutive);
}

}  // namespace cairn::exporter

// Sorting, and the statistics that follow from it.
#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

Tensors Sort(const Call& c) {
  const Tensor x = c.Self();
  const int axis = c.Axis("dim", -1);
  return Ranked(x, axis, x.rank() == 0 ? Tensor() : Size(x, axis), c.Flag("descending"));
}

// `choose` is given the last axis in rising order, and says which of its places to take.
Tensors ChooseRank(const Call& c, bool whole, const std::function<Tensor(Tensor sorted)>& choose) {
  const bool is_flat = whole || c.Self().rank() == 0;
  const Tensor x = is_flat ? Flatten(c.Self()) : MoveAxis(c.Self(), c.Axis("dim", -1), -1);
  Tensors results = Ranked(x, x.rank() - 1, Size(x, -1), false);
  const Tensor place = choose(results[0]);
  for (Tensor& it : results) {
    it = Squeeze(TakeAlong(it, place, -1), {-1});
    if (!is_flat && c.Flag("keepdim")) it = Unsqueeze(it, {c.Axis("dim", -1)});
  }
  return results;
}

// The lower of two middle elements. Unless it is skipped, the first NaN is the median.
Tensors Median(const Call& c, bool skips_nan) {
  return ChooseRank(c, !c.Has("dim"), [&](Tensor sorted) {
    const Tensor numbers = Reduce("Sum", Longs(Not(IsNan(sorted))), {-1}, true);
    const Tensor middle = Max(numbers - 1, 0) / 2;
    return skips_nan ? middle : Where(Less(numbers, Size(sorted, -1)), numbers, middle);
  });
}

// The end of the first of the longest runs.
Tensor PlaceOfMode(Tensor sorted) {
  const Tensor changes = Not(Equal(Slice(sorted, -1, 1, kEnd), Slice(sorted, -1, 0, -1)));
  const Tensor runs = RunningSum(Pad(Longs(changes), {1}, {0}), -1);
  const Tensor lengths = Op("ScatterElements", {FullLike(runs, 0), runs, FullLike(runs, 1)},
                            {{"axis", runs.rank() - 1}, {"reduction", "add"}});
  return TakeAlong(RunningSum(lengths, -1), PlaceOfMax(lengths, -1), -1) - 1;
}

}  // namespace

void AddOrdering(Dispatcher& t) {
  t.Add("topk", "self k dim largest", [](Call& c) {
    return Ranked(c.Self(), c.Axis("dim", -1), c.Get("k"), c.Flag("largest", true));
  });
  t.Add("sort sort.stable", "self dim descending", Sort);
  t.Add("argsort argsort.stable", "self dim descending", [](Call& c) { return Sort(c)[1]; });
  t.Add("kthvalue", "self k dim keepdim", [](Call& c) {
    const int axis = c.Axis("dim", -1);
    Tensors top = Ranked(c.Self(), axis, c.Get("k"), false);
    for (Tensor& it : top) {
      if (it.rank() > 0) it = c.Flag("keepdim") ? Slice(it, axis, -1, kEnd) : Select(it, axis, -1);
    }
    return top;
  });
  t.Add("median median.dim", "self dim keepdim", [](Call& c) { return Median(c, false); });
  t.Add("nanmedian nanmedian.dim", "self dim keepdim", [](Call& c) { return Median(c, true); });
  t.Add("mode", "self dim keepdim", [](Call& c) { return ChooseRank(c, false, PlaceOfMode); });
}

}  // namespace cairn::exporter

// Reductions and running reductions.
#include <algorithm>
#include <cmath>

#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

// `self` in the type that sums are made in.
Tensor Summands(const Call& c) {
  const DType own = c.Self().dtype();
  const Tensor x = c.Get("self", c.ResultType(IsFloat(own) ? own : DType::kInt64));
  return IsHalf(x.dtype()) ? Widened(x) : x;
}

Tensor Over(const Call& c, const std::string& op, Tensor x) {
  return Reduce(op, x, c.Axes("dim"), c.Flag("keepdim"));
}

Tensor Extreme(const Call& c, const std::string& op) {
  return ExtremeOrNan(op, c.Self(), c.Axes("dim"), c.Flag("keepdim"));
}

Tensor AnyOrAll(const Call& c, bool all) {
  const Tensor truth = c.Get("self", DType::kBool);
  if (c.Has("dim") && c.IntList("dim").empty()) return truth;
  const Tensor hits = Over(c, "Sum", Cast(all ? Not(truth) : truth, DType::kInt64));
  return all ? Equal(hits, 0) : Less(0, hits);
}

Tensor ArgExtreme(const Call& c, const std::string& op) {
  const Tensor x = c.Self();
  if (c.Has("dim") && x.rank() > 0) return PlaceOfExtreme(op, x, c.Axis("dim"), c.Flag("keepdim"));
  const Tensor place = PlaceOfExtreme(op, Flatten(x), 0, false);
  return Unsqueeze(place, Iota(0, c.Flag("keepdim") ? x.rank() : 0));
}

// The variance, or with `root` the standard deviation, and then the mean.
Tensors Spread(const Call& c, bool root) {
  const Tensor x = Widened(c.Self());
  const Ints axes = c.Axes("dim");
  const Tensor mean = Reduce("Mean", x, axes, true), centred = x - mean;
  Tensor variance = Over(c, "Mean", centred * centred);
  const double correction = c.Has("unbiased") ? c.Float("unbiased") : c.Float("correction", 1);
  if (correction != 0) {
    const Tensor count = Cast(Item(Count(x, axes)), x.dtype());
    variance = variance * (count / Max(count - correction, 0));
  }
  return {root ? Op("Sqrt", {variance}) : variance, c.Flag("keepdim") ? mean : Squeeze(mean, axes)};
}

Tensor LogSumExp(Call& c) {
  const Tensor x = Widened(c.Self()), largest = Reduce("Max", x, c.Axes("dim"), true);
  const Tensor shift = Where(Op("IsInf", {largest}), 0, largest);
  const Tensor result =
      Op("Log", {Reduce("Sum", Op("Exp", {x - shift}), c.Axes("dim"), true)}) + shift;
  return c.Flag("keepdim") ? result : Squeeze(result, c.Axes("dim"));
}

// Scans along `axis` with two states: a value that begins as `start`, and an index. `step` gets the
// value, the index, a slice of `x` and its position, and gives the next value and index. The
// results are all values and all indices, in the shape of `x`.
Tensors Running(Tensor x, int axis, Real start,
                const std::function<Tensors(const Tensors&)>& step) {
  if (x.rank() == 0) return {x, x.builder().Scalar(DType::kInt64, 0)};
  const Tensor rows = MoveAxis(x, axis, 0);
  const Operands sizes = {ShapeOf(rows, 1)};
  const Tensors results =
      Scan({Full(x.builder(), sizes, x.dtype(), start), Full(x.builder(), sizes, DType::kInt64, 0)},
           {rows, Range(Size(rows, 0))}, [&](const Tensors& in) -> Tensors {
             const Tensors next = step(in);
             return {next[0], next[1], next[0], next[1]};
           });
  return {MoveAxis(results[2], 0, axis), MoveAxis(results[3], 0, axis)};
}

Tensor RunningProduct(Tensor x, int axis) {
  return Running(x, axis, 1, [](const Tensors& in) { return Tensors{in[0] * in[2], in[1]}; })[0];
}

// ONNX Runtime 1.32 reduces int64 through float64, which loses the low bits. Running sums and
// products keep them. `op` is "Sum" or "Prod".
Tensor Total(const Call& c, const std::string& op) {
  Tensor x = Summands(c);
  const bool is_small = op == "Sum" && c.Self().dtype() != DType::kInt64;
  if (x.dtype() != DType::kInt64 || is_small) return Over(c, op, x);
  for (const int64_t axis : c.Axes("dim")) {
    Operands neutral(x.rank() - axis, 0);  // So that an empty axis has a last element too.
    const Operands none = neutral;
    neutral[0] = 1;
    x = Pad(x, neutral, none, op == "Prod");
    x = op == "Sum" ? Op("CumSum", {x, axis}) : RunningProduct(x, static_cast<int>(axis));
    x = Gather(x, c.builder.Vector({-1}), axis);
  }
  return c.Flag("keepdim") ? x : Squeeze(x, c.Axes("dim"));
}

// All segments take their first element, then their second, and so on.
Tensor ReduceSegments(Call& c) {
  const std::string kind = c.Text("reduce");
  const int axis = c.Axis("axis");
  const Tensor x = Widened(c.Self()),
               given = Longs(c.Get(c.Has("lengths") ? "lengths" : "offsets"));
  const Tensor ends = c.Has("lengths") ? RunningSum(given, -1) : Slice(given, -1, 1, kEnd);
  const Tensor lengths = c.Has("lengths") ? given : ends - Slice(given, -1, 0, -1);
  RequireAll(And(AtMost(0, Min(lengths, ends - lengths)), AtMost(ends, Size(x, axis))),
             "segments that lie within their data");
  const auto spread = [&](Tensor it) {
    return Expand(Unsqueeze(it, Iota(axis + 1, x.rank())), {ShapeOf(x, axis + 1)});
  };
  const Tensor starts = spread(ends - lengths), counts = spread(lengths);
  const std::string op = kind == "max"    ? "Max"
                         : kind == "min"  ? "Min"
                         : kind == "prod" ? "Mul"
                                          : "Add";
  const double neutral = op == "Max" ? -kInfinity : op == "Min" ? kInfinity : op == "Mul";
  const Tensor start = Full(c.builder, {ShapeOf(counts)}, x.dtype(), c.Float("initial", neutral));
  const Tensor total = Loop(LargestCount(lengths), {start}, [&](Tensor k, const Tensors& now) {
    const Tensor is_inside = Less(k, counts),
                 next = TakeAlong(x, Where(is_inside, starts + k, 0), axis);
    return Tensors{Where(is_inside, Op(op, {now[0], next}), now[0])};
  })[0];
  return kind == "mean" ? total / Cast(Max(counts, c.Has("initial")), x.dtype()) : total;
}

void AddRunning(Dispatcher& t) {
  t.Add("cumsum", "self dim", [](Call& c) {
    const Tensor x = Summands(c);
    return x.rank() == 0 ? x : Op("CumSum", {x, c.builder.Scalar(DType::kInt64, c.Axis("dim"))});
  });
  t.Add("cumprod", "self dim", [](Call& c) { return RunningProduct(Summands(c), c.Axis("dim")); });
  t.Add("logcumsumexp", "self dim", [](Call& c) {
    return Running(c.Self(), c.Axis("dim"), -kInfinity,
                   [](const Tensors& in) { return Tensors{LogAddExp(in[0], in[2]), in[1]}; })[0];
  });
  for (const bool max : {false, true}) {
    t.Add(max ? "cummax" : "cummin", "self dim", [max](Call& c) {
      const DType dtype = c.Self().dtype();
      return Running(c.Self(), c.Axis("dim"), max ? Lowest(dtype) : Highest(dtype),
                     [&](const Tensors& in) {
                       const Tensor better =
                           Or(IsNan(in[2]), max ? AtMost(in[0], in[2]) : AtMost(in[2], in[0]));
                       return Tensors{Where(better, in[2], in[0]), Where(better, in[3], in[1])};
                     });
    });
  }
}

void AddStatistics(Dispatcher& t) {
  for (const std::string name : {"var", "std", "var_mean", "std_mean"}) {
    const auto spread = [root = name.starts_with("std")](Call& c) { return Spread(c, root); };
    t.Add(name, "self unbiased", spread);
    t.Add(name + ".dim", "self dim unbiased keepdim", spread);
    t.Add(name + ".correction", "self dim", spread);
  }
  t.Add("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim", "self ord dim keepdim", [](Call& c) {
    return Norm(Summands(c), c.Float("ord", 2), c.Axes("dim"), c.Flag("keepdim"));
  });
  t.Add("logsumexp", "self dim keepdim", LogSumExp);
  t.Add("segment_reduce", "self reduce", ReduceSegments);
}

}  // namespace

Tensor Norm(Tensor x, double order, const Ints& axes, bool keep) {
  if (order == 2 && !axes.empty()) return Reduce("L2", x, axes, keep);
  if (order == 0) return Reduce("Sum", Cast(Cast(x, DType::kBool), x.dtype()), axes, keep);
  const Tensor size = Op("Abs", {x});
  if (std::isinf(order)) return ExtremeOrNan(order > 0 ? "Max" : "Min", size, axes, keep);
  if (order == 1) return Reduce("Sum", size, axes, keep);
  return Op("Pow", {Reduce("Sum", Op("Pow", {size, order}), axes, keep), 1 / order});
}

void AddReductions(Dispatcher& t) {
  constexpr char kSignature[] = "self dim keepdim";
  t.Add("sum sum.dim_IntList", kSignature, [](Call& c) { return Total(c, "Sum"); });
  t.Add("prod prod.dim_int", kSignature, [](Call& c) { return Total(c, "Prod"); });
  t.Add("mean mean.dim", kSignature, [](Call& c) { return Over(c, "Mean", Summands(c)); });
  t.Add("any any.dim any.dims", kSignature, [](Call& c) { return AnyOrAll(c, false); });
  t.Add("all all.dim all.dims", kSignature, [](Call& c) { return AnyOrAll(c, true); });
  for (const auto& [name, op] :
       {std::pair<std::string, std::string>{"max", "Max"}, {"min", "Min"}}) {
    t.Add(name + " a" + name, kSignature, [op](Call& c) { return Extreme(c, op); });
    t.Add("arg" + name, kSignature, [op](Call& c) { return ArgExtreme(c, op); });
    t.Add(name + ".dim", kSignature, [op](Call& c) {
      return Tensors{Extreme(c, op), c.Wants(1) ? ArgExtreme(c, op) : Tensor()};
    });
  }
  AddRunning(t);
  AddStatistics(t);
}

}  // namespace cairn::exporter

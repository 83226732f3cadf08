// Short names for what the numerical algorithms are written with.
#pragma once

#include <limits>
#include <string>

#include "worker/export/converters/converters.h"
#include "worker/export/loops.h"

namespace cairn::exporter {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

inline Tensor Doubles(Tensor x) { return Cast(x, DType::kFloat64); }
inline Tensor Longs(Tensor x) { return Cast(x, DType::kInt64); }

// ONNX Runtime has these for float64, but not the cosine.
inline Tensor Abs(Tensor x) { return Op("Abs", {x}); }
inline Tensor Exp(Tensor x) { return Op("Exp", {x}); }
inline Tensor Log(Tensor x) { return Op("Log", {x}); }
inline Tensor Sin(Tensor x) { return Op("Sin", {x}); }
inline Tensor Sqrt(Tensor x) { return Op("Sqrt", {x}); }
inline Tensor Floor(Tensor x) { return Op("Floor", {x}); }

inline Tensor AtMost(const Operand& a, const Operand& b) { return Op("LessOrEqual", {a, b}); }
Tensor IsNan(Tensor x);
Tensor IsInfinite(Tensor x);

// A vector, or a batch of them, as a matrix of one column or one row.
inline Tensor AsColumn(Tensor x) { return Unsqueeze(x, {x.rank()}); }
inline Tensor AsRow(Tensor x) { return Unsqueeze(x, {x.rank() - 1}); }
// The numbers of the places along an axis.
inline Tensor Places(Tensor x, int64_t axis) { return Range(Size(x, axis)); }

Tensor AnyAlong(Tensor mask, const Ints& axes, bool keep = false);
Tensor AnyOf(Tensor mask);
void RequireAll(Tensor mask, const std::string& message);
Tensor LargestCount(Tensor counts);  // With no axes; 0 if there are none.

Tensor RunningSum(Tensor x, int64_t axis);
Tensor PlaceOfMax(Tensor x, int64_t axis, bool keep = true);  // The first, if there are several.
Tensor TakeAlong(Tensor x, Tensor places, int64_t axis);      // As torch.gather.
// A vector of `size` elements that are `start`, into which each value is combined at its place.
// `reduction` is one of ScatterElements'.
Tensor Collect(const Operand& size, Real start, Tensor places, Tensor values,
               const char* reduction);

// `op` is "Max" or "Min". ONNX Runtime's reductions skip a NaN. These give it, or its place, as
// PyTorch's do.
Tensor ExtremeOrNan(const std::string& op, Tensor x, const Ints& axes, bool keep);
Tensor PlaceOfExtreme(const std::string& op, Tensor x, int axis, bool keep, bool last_nan = false);

// The `count` largest or smallest elements in order, and their places. As in PyTorch, NaN is the
// largest of all.
Tensors Ranked(Tensor x, int axis, Tensor count, bool largest);

}  // namespace cairn::exporter

// The rewrites that Optimize() applies, and what they share.
#pragma once

#include <span>
#include <string_view>

#include "worker/export/ops.h"

namespace cairn::exporter {

// Looks at a node of one output and at what feeds it. If it matches, it adds other nodes and
// returns what replaces that output; if not, it adds nothing and returns null.
struct Pattern {
  std::string_view name;
  Tensor (*rewrite)(const Node& node);
};

using Patterns = std::span<const Pattern>;

// These make a graph smaller.
Patterns CleanUpPatterns();
Patterns FusionPatterns();
// These arrange it for the fastest CPU kernels of ONNX Runtime. They come second, since they would
// hide what the fusions look for.
Patterns AttentionPatterns();
Patterns PositionPatterns();
Patterns LayerPatterns();

// Computes before each loop what is the same in all its iterations. Returns how many nodes moved.
int HoistInvariants(Graph& graph);
// Rewrites that come last, since no pattern sees through their results.
Tensor AllowEmptyAttention(const Node& node);
Tensor CheckBeforeLastLayer(const Node& node);

// The node that makes `x`, if it is an `op` that may be rewritten together with the current node:
// it must not be verbatim, and must belong to the same local function. Otherwise null.
const Node* MadeBy(Tensor x, std::string_view op);
// The same, if only one node reads the elements of `x`, so that rewriting that node frees it.
const Node* MadeOnlyBy(Tensor x, std::string_view op);
// The node's operator and attributes on other inputs.
Tensor Redo(const Node& node, const Tensors& inputs);
// Sets the shape of `x` and returns it. This is for a result whose sizes ONNX cannot infer.
Tensor WithShape(Tensor x, Shape shape);

// Whether `x` is computed from constants alone, so that a runtime computes it once, when it loads.
bool IsStatic(Tensor x);
bool IsFloat32(Tensor x, int rank);
bool IsElementwise(const Node& node);
// Whether the attribute `axis` is the last axis of the node's first input.
bool IsAlongLastAxis(const Node& node);
bool HasOrder(const Node* transpose, const Ints& order);
// The number, if `x` is a constant without axes.
std::optional<Real> ScalarIn(Tensor x);
// If `x` is the mean of something over its last axis, that something.
Tensor Averaged(Tensor x);
// If `x` is something less that mean of it, that something.
Tensor Uncentred(Tensor x);

struct Scaled {
  Tensor x;
  double factor;
};

// Matches a product with, or a division by, a positive constant.
std::optional<Scaled> MatchScaled(Tensor y);

struct AxisSlice {
  Tensor x;
  int64_t start;
};

// Matches consecutive elements of one axis, from a constant start that is not negative.
std::optional<AxisSlice> MatchSlice(Tensor y, int axis);

}  // namespace cairn::exporter

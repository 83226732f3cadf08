#include <algorithm>

#include "ops/bindings/call.h"
#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

std::string ShapeText(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) {
    text += (text.empty() ? "" : ", ") + (extent == kAny ? "any" : std::to_string(extent));
  }
  return "(" + text + ")";
}

}  // namespace

void RequireShape(Name name, const Shape& shape, const Shape& expected) {
  const auto fits = [](int64_t extent, int64_t wanted) {
    return wanted == kAny || wanted == extent;
  };
  if (std::ranges::equal(shape, expected, fits)) return;
  Refuse(name.Text(), " has shape ", ShapeText(shape), " but must have ", ShapeText(expected));
}

const int32_t* ReadLengths(Call& call, Name name, int64_t batch, int64_t limit,
                           std::string_view limit_name) {
  RequireLengths(name.Text(), call.HostInts(name, {batch}).data, batch, limit, limit_name);
  return call.Ints(name, {batch}).data;
}

std::vector<Operator> AllOperators() {
  std::vector<Operator> all;
  for (const auto family : {AutomataOperators, BlockSparseOperators, ChunkOperators, CtcOperators,
                            EditDistanceOperators, Lstm2dOperators, LstmOperators}) {
    for (const Operator& op : family()) all.push_back(op);
  }
  return all;
}

}  // namespace cairn::ops

#include <algorithm>

#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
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

// With the closing bracket.
std::string ArgumentsOf(const std::string& schema) {
  const size_t first = schema.find('(') + 1;
  return schema.substr(first, schema.find("->") - first);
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
  const int32_t* lengths = call.Ints(name, {batch}).data;
  if (call.OnHost(name)) {
    RequireLengths(name.Text(), call.HostInts(name, {batch}).data, batch, limit, limit_name);
  } else {
    call.backend().CheckLengths(lengths, batch, limit);
  }
  return lengths;
}

std::string Operator::ForwardSchema() const {
  return "_" + Name() + "_forward(" + ArgumentsOf(schema) + "-> Tensor[]";
}

std::string Operator::BackwardSchema() const {
  return "_" + Name() + "_backward(Tensor[] results, Tensor[] result_gradients, int[] wanted, " +
         ArgumentsOf(schema) + "-> Tensor[]";
}

const std::vector<Operator>& AllOperators() {
  static const auto* const operators = [] {
    auto* all = new std::vector<Operator>;
    for (const auto family :
         {AutomataOperators, BlockSparseOperators, ChunkOperators, CtcOperators,
          EditDistanceOperators, Lstm2dOperators, LstmOperators, TransducerOperators}) {
      for (const Operator& op : family()) all->push_back(op);
    }
    return all;
  }();
  return *operators;
}

}  // namespace cairn::ops

// Computing with constants at export time.
#pragma once

#include <functional>
#include <optional>

#include "worker/export/model.h"

namespace cairn::exporter {

std::optional<Ints> FixedShape(const Value& value);
int64_t Product(const Ints& sizes);

Real ElementOf(const Value& constant, int64_t index);
Ints IntegersOf(const Value& constant);
graph::Bytes Encode(DType dtype, int64_t count, const std::function<Real(int64_t)>& element);

// The only output of a node whose inputs are constants. Null if the operator is not one that is
// computed here, or if it would fail.
graph::Bytes Evaluate(const Node& node);

}  // namespace cairn::exporter

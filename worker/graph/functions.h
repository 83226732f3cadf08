// Helpers for a network's further functions: the parts, such as a decoder, that have graphs of
// their own beside the main stack of layers.
#pragma once

#include <functional>

#include "worker/graph/builder.h"
#include "worker/graph/network.h"

namespace cairn::graph {

using Values = std::vector<Value>;

// Builds a function's three graphs by calling `part` once for each Form. It gets `inputs` values
// and returns the outputs. The names of its weights start with `scope`.
Function InEachForm(const std::string& scope, int64_t inputs,
                    const std::function<Values(Builder&, const Values&)>& part);

// From the encoded frames of a network that has no output layer to CTC's logits.
inline constexpr char kCtcOutput[] = "ctc_output";
void AddCtcOutput(int64_t outputs, Network& network);

}  // namespace cairn::graph

// What a network's further functions are written with.
#pragma once

#include <functional>

#include "worker/graph/builder.h"
#include "worker/graph/network.h"

namespace cairn::graph {

using Values = std::vector<Value>;

// `part` maps so many inputs to the outputs. Its weights' names start with `scope`.
Function InEachForm(const std::string& scope, int64_t inputs,
                    const std::function<Values(Builder&, const Values&)>& part);

// From the encoded frames of a network that has no output layer to CTC's logits.
inline constexpr char kCtcOutput[] = "ctc_output";
void AddCtcOutput(int64_t outputs, Network& network);

}  // namespace cairn::graph

// The graphs in a .pt2 archive's JSON. These functions throw std::exception on malformed input.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "worker/graph/graph.h"

namespace cairn::graph {

// One place in `inputs` and `outputs` for each in the JSON; what is no value there has the id -1.
Graph ReadPt2Graph(const nlohmann::json& graph);

ValueInfo ReadTensorMeta(const nlohmann::json& meta);

}  // namespace cairn::graph

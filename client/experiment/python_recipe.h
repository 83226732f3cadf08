// Has Python read a recipe (docs/writing/python.md) into the flat graph that the server takes.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/graph.pb.h"

namespace cairn::experiment {

// Runs the recipe under $CAIRN_PYTHON or python3, with all that it prints on standard error. Gives
// one piece or more, and the first has the name. A mistake in the recipe is kInvalidArgument.
absl::StatusOr<std::vector<v1::Experiment>> ReadPythonRecipe(
    const std::filesystem::path& path, const std::vector<std::string>& overrides);

}  // namespace cairn::experiment

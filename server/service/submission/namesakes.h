// Two projects whose experiments have the same name, as every experiment.yaml does by default.
// The name goes to the one submitted last, and the other is kept as NAME@FOLDER.
#pragma once

#include <optional>
#include <string>

#include "server/service/engine/engine.h"
#include "server/service/submission/intake.h"

namespace cairn::server {

struct Namesake {
  std::string kept_as;
  std::string origin;  // Empty if it is not known.
};

// The experiment that a submission would replace, if it is another project's.
absl::StatusOr<std::optional<Namesake>> FindNamesake(Engine& engine, const Intake& intake);

// Under which name an earlier submission from `origin` is being kept, if any.
std::optional<core::ExperimentIndex> FindKept(const core::Graph& graph, const std::string& name,
                                              const std::string& origin);

std::string DescribeNamesake(const std::string& name, const Namesake& namesake);

}  // namespace cairn::server

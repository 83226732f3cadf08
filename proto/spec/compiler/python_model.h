// What `model: {python: FILE:FUNCTION, args: ...}` stands for, whichever client sent it. A
// training's `loss.step` and `optimizer.factory` are named in the same way.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/graph.pb.h"
#include "proto/spec/schema.h"

namespace cairn::spec {

bool HasPythonModel(const v1::JobSpec& spec);

// Gives the jobs to run in place of `spec`, producers first. Three things change:
// - FILE joins the job's code and is named relative to that, so that its content counts in the id
//   and its path does not.
// - Each of the args becomes one text. That is JSON, except for text that does not read as JSON,
//   which stays as it is.
// - If the kind has a `capture_kind`, such a job is added as NAME_capture. It takes over the code,
//   unless an optimiser needs that too.
absl::StatusOr<std::vector<v1::JobSpec>> ExpandPythonModel(v1::JobSpec spec);

// Where FILE lay when the job was submitted; empty for a job without one.
std::string FolderOfPythonModel(const Kind& kind, const Json& params);

}  // namespace cairn::spec

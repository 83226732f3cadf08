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

// The jobs to run in its place, producers first:
// - FILE joins the job's code, and is named from there, so that its content counts and not its
// path.
// - Each of the args becomes one text: JSON, or as it is if it does not read as JSON.
// - A kind with a `capture_kind` gets such a job of its own, named NAME_capture, which takes over
// the code, unless an optimiser needs it too.
absl::StatusOr<std::vector<v1::JobSpec>> ExpandPythonModel(v1::JobSpec spec);

// Where FILE lay when the job was submitted; empty for a job without one.
std::string FolderOfPythonModel(const Kind& kind, const Json& params);

}  // namespace cairn::spec

// What each experiment reads from files, so that nothing in cairn deletes it. The database cannot
// tell: it has one set of paths for a job that several experiments share, and none for `code`.
//
// The file inputs/EXPERIMENT.json has the paths, and the parts of the workspace that they led to
// when the experiment was submitted, as a link under results/ may lead elsewhere later.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"
#include "server/service/calls.h"

namespace cairn::server {

struct HeldInputs {
  std::set<std::string> paths;
  // As in PathTracer::Found.
  std::set<std::string> attempts;
  std::set<std::string> results;

  void Add(const HeldInputs& other);
  bool operator==(const HeldInputs&) const = default;
};

// Submits the experiment, having put its inputs on record before it is committed.
absl::Status HoldInputsAndSubmit(Engine& engine, Requests<v1::SubmitRequest> requests,
                                 v1::SubmitResponse& response);

// Gives each experiment that has no record one from what the database knows of its inputs, as far
// as there is room.
void RecordMissingInputs(Engine& engine);

// Of all experiments. If a record cannot be read, nothing is known to be safe to delete.
absl::StatusOr<HeldInputs> ReadHeldInputs(const Workspace& workspace);

// For an experiment that has been forgotten.
void ReleaseInputs(const Workspace& workspace, const std::string& experiment);

}  // namespace cairn::server

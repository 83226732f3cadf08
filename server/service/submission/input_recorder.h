// Puts a submission's inputs on record (HeldInputs) before the submission is committed. So at no
// moment, and after no crash, does the database have an experiment whose inputs `cairn gc` could
// delete.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "cairn/v1/client.pb.h"
#include "server/service/engine/engine.h"

namespace cairn::server {

// For one submission: call Add with each piece, Hold before the commit, and Finish after it.
class InputRecorder {
 public:
  explicit InputRecorder(Engine& engine) : engine_(engine), store_(engine.store()) {}

  void Add(const v1::Experiment& piece);
  // Holds the inputs of this submission beside those of the earlier one, which it may yet fail to
  // replace.
  absl::Status Hold();
  // Releases the inputs of whichever of the two is certain not to be in the database.
  void Finish(const absl::Status& submitted);

 private:
  absl::Status PassOnToNamesake() const;

  Engine& engine_;
  const Store& store_;
  std::string experiment_;
  std::set<std::string> to_walk_;  // The paths that are searched for links into the workspace.
  HeldInputs held_;
  HeldInputs earlier_;
  std::unique_lock<std::mutex> turn_;
};

// An experiment that an earlier version submitted has no record. This gives it one from what the
// database knows of its inputs, as far as there is room.
void RecordMissingInputs(Engine& engine);

}  // namespace cairn::server

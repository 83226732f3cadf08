// A worker, as the `cairn` program starts it. It connects to a server, takes attempts from it, runs
// them and reports how they ended.
//
// Agent keeps the connection, Pool decides when an attempt starts, and Attempt takes one from its
// checks to its last report. They use the subfolders, none of which includes a file of this folder.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"
#include "worker/agent/common/options.h"

namespace cairn::worker {

class Agent {
 public:
  static absl::StatusOr<std::unique_ptr<Agent>> Create(const Workspace& workspace, Options options);
  virtual ~Agent() = default;

  // Takes jobs until Stop, or until it is drained. It fails if a server refuses it, or if it has
  // idle_seconds and finds no server for that long.
  virtual absl::Status Run() = 0;

  // From any thread, but not from a signal handler: stops the jobs, reports them as preempted and
  // makes Run return. A second call kills them at once, except in an allocation, where
  // one ending can bring several signals and the cluster manager does the killing.
  virtual void Stop() = 0;
};

}  // namespace cairn::worker

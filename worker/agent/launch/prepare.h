// Prepares one node's share of an attempt: its folders, job files, command lines and variables.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/worker.pb.h"
#include "storage/files/file.h"
#include "worker/agent/environment/entry.h"
#include "worker/agent/supervisor/protocol.h"

namespace cairn::worker {

// Gives one process for each of this node's ranks.
// The attempt's own files go to `elsewhere` if that is given, and the store is then only read.
// kAlreadyExists: an attempt of this number has been here before, under another database.
absl::StatusOr<std::vector<supervisor::Process>> Prepare(const fs::path& store,
                                                         const v1::Assignment& job,
                                                         const fs::path& elsewhere = {},
                                                         const LocalCopies& copies = {});

// Removes the copy of the resume state that Prepare made, once the job is over.
void DropResumeCopy(const fs::path& store, const v1::Assignment& job);

// Takes back what Prepare made, for a job that never started.
void Unprepare(const fs::path& store, const v1::Assignment& job);

// The variables of this process that its jobs get. The server's token is left out, and so is all
// that describes the worker's own place in a gang.
std::vector<std::string> InheritedEnvironment();

// A TCP port at which the ranks of a gang can meet.
absl::StatusOr<uint32_t> FindFreePort();

}  // namespace cairn::worker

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

inline uint32_t LocalRanks(const v1::Assignment& job) { return job.ranks() / job.needs().nodes(); }
inline uint32_t FirstRank(const v1::Assignment& job) { return job.node() * LocalRanks(job); }

// Built-in jobs never change a file once they have handed it over, so theirs are linked. A user's
// command or function might, so its files are copied.
bool MayShareFiles(const v1::Assignment& job);

// Two files that exist while an attempt runs; worker/agent/hooks/protocol.h explains them.
fs::path TraceFile(const fs::path& store, const v1::Assignment& job);
fs::path TakenFile(const fs::path& store, const v1::Assignment& job);

// The outputs that are files or folders.
std::vector<const v1::ExpectedOutput*> FileOutputs(const v1::Assignment& job);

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

// This process's variables, less the token.
std::vector<std::string> InheritedEnvironment();

absl::StatusOr<uint32_t> FindFreePort();

}  // namespace cairn::worker

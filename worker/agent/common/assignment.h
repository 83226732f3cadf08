// What follows from an assignment, which is the server's order to run one node's share of one
// attempt of a job.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cairn/v1/worker.pb.h"
#include "storage/files/file.h"

namespace cairn::worker {

// How many of the job's ranks run on each node, and the first of those on this node.
inline uint32_t LocalRanks(const v1::Assignment& job) { return job.ranks() / job.needs().nodes(); }
inline uint32_t FirstRank(const v1::Assignment& job) { return job.node() * LocalRanks(job); }

// Built-in jobs never change a file once they have handed it over, so theirs are linked. A user's
// command or function might, so its files are copied.
bool MayShareFiles(const v1::Assignment& job);

// The id of the Slurm job in which the job's `srun` starts steps, or empty. It is the worker's own,
// unless the job has the environment of another `cairn run` that shares this worker.
std::string AllocationOf(const v1::Assignment& job);

// Files that exist while an attempt runs. worker/agent/hooks/protocol.h explains them.
fs::path TraceFile(const fs::path& store, const v1::Assignment& job);
fs::path TakenFile(const fs::path& store, const v1::Assignment& job);
fs::path StepMarkFile(const fs::path& store, const v1::Assignment& job);

// The outputs that are files or folders.
std::vector<const v1::ExpectedOutput*> FileOutputs(const v1::Assignment& job);

}  // namespace cairn::worker

// Waits for a server that runs as Slurm jobs (`cairn server --slurm`) while its next job is queued.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "deploy/slurm/server_jobs.h"
#include "proto/workspace/endpoint.h"

namespace cairn::cli {

// For the slurm::Commands of verbs that leave nothing half done, so that a signal may simply end
// them.
inline const std::atomic<bool> kNeverStopping = false;

// Whether the Slurm job is queued or running, and not on its way out.
inline bool IsComing(const slurm::QueueEntry& job) {
  return !job.has_ended() && job.state != "COMPLETING";
}

// Returns the server once one is up that `is_wanted`, or nothing once no job is left that
// `may_bring_it`.
std::optional<Endpoint> AwaitEndpoint(
    const Workspace& workspace, const slurm::ServerJobs& jobs,
    const std::function<bool(const Endpoint&)>& is_wanted,
    const std::function<bool(const slurm::QueueEntry&)>& may_bring_it,
    const std::function<bool()>& is_interrupted);

// While no server is up but one of its jobs is in Slurm's queue, waits for that. Returns whether a
// server has come. In a workspace without such jobs it costs one look for a file.
bool AwaitServerJob(const Workspace& workspace, const std::function<bool()>& is_interrupted);

}  // namespace cairn::cli

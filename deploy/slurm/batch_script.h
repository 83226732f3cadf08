// Writes the scripts that are handed to sbatch, for workers and for the server.
#pragma once

#include <string>
#include <vector>

#include "deploy/slurm/sizing.h"

namespace cairn::slurm {

// What all of one workspace's Slurm jobs have in common.
struct Origin {
  fs::path workspace;
  fs::path program;
  std::string name_prefix;  // Of its Slurm jobs, and of no other workspace's.

  fs::path log_folder() const { return workspace / "slurm"; }
  fs::path log(const std::string& id) const;
};

// The workspace must exist.
absl::StatusOr<Origin> OriginOf(const Workspace& workspace);

// One Slurm job. Its sizes are those of each node.
struct Batch {
  std::string name;  // Without the origin's prefix.
  uint32_t nodes = 1;
  uint32_t cpu = 1;
  uint32_t gpu = 0;
  int64_t mebibytes = 0;
  double seconds = 0;
  std::string after;  // The number of a job that must have ended before it starts, if any.
  std::string body;   // Lines of bash.
};

Batch WorkersBatch(const Origin& origin, const site::Pool& pool, const Shape& shape);

// `arguments` follow `cairn server`.
Batch ServerBatch(const Origin& origin, const site::Pool& pool,
                  const std::vector<std::string>& arguments);
inline constexpr char kServerJobName[] = "server";

std::string BatchScript(const Origin& origin, const site::Pool& pool, const Batch& batch,
                        site::MemoryOption memory_option);

}  // namespace cairn::slurm

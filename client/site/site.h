// The workspace's site.yaml (docs/running/clusters.md): what is true of this cluster, and so has no
// place in an experiment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"
#include "server/service/notify/settings.h"

namespace cairn::site {

// Where workers stage inputs (docs/writing/staging.md). Empty and 0 mean the worker's defaults.
struct Scratch {
  std::string path;
  int64_t limit_bytes = 0;
};

// The option of sbatch that asks for memory, from the most exact to the least.
enum class MemoryOption : uint8_t { kPerNode, kPerCpu, kPerGpu, kNone };

// Its name in site.yaml. Except for kNone, that is also the name of sbatch's option.
std::string_view NameOf(MemoryOption option);

// One way of asking Slurm for workers.
struct Pool {
  static constexpr uint32_t kAnyNumber = UINT32_MAX;

  std::string name;
  std::string partition;
  std::string account;
  std::vector<std::string> clusters;  // Empty for the one that Slurm's commands use by default.
  std::optional<MemoryOption> memory_option;  // Unset: whichever Slurm takes.
  std::vector<std::string> sbatch;            // Each is --NAME or --NAME=VALUE.
  std::vector<std::string> wrapper;           // A command that runs the rest of its arguments.
  std::string setup;                          // Lines of bash.
  std::string gres = "gpu";
  std::vector<std::string> labels;
  Scratch scratch;  // Where it differs from the site's.

  // The most that one node may be asked for; 0 means that it is not known.
  uint32_t cpu = 0;
  int64_t memory_bytes = 0;
  uint32_t gpu = 0;  // For this one, 0 means that the nodes have no GPUs.
  int64_t gpu_memory_bytes = 0;
  int64_t memory_bytes_per_cpu = int64_t{2} << 30;

  double seconds = 4 * 3600;
  double grace_seconds = 120;
  double idle_seconds = 60;
  double startup_seconds = 900;
  uint32_t max_queued = 10;
  uint32_t max_allocations = 50;
};

// How the server's own Slurm jobs are asked for. Their sizes are exactly the pool's.
struct ServerJob {
  Pool pool;
  double handover_seconds = 0;  // How long before the time limit the next one may take over.
};

struct Site {
  std::vector<fs::path> colleagues;  // Their workspaces.
  std::vector<Pool> pools;           // At least one.
  notify::Settings notifications;
  Scratch scratch;
  ServerJob server;
};

// Without the file, the defaults. A mistake is kInvalidArgument, and starts with "FILE:LINE: ".
absl::StatusOr<Site> ReadSite(const Workspace& workspace);
absl::StatusOr<Site> ParseSite(std::string bytes, const fs::path& path);

absl::StatusOr<std::vector<fs::path>> ReadColleagues(const Workspace& workspace);
absl::StatusOr<notify::Settings> ReadNotifications(const Workspace& workspace);

}  // namespace cairn::site

#include "worker/agent/allocation.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/environment.h"
#include "base/text.h"

namespace cairn::worker {
namespace {

int64_t Number(const char* name) {
  return std::max<int64_t>(ParseInteger(EnvironmentVariable(name)).value_or(0), 0);
}

}  // namespace

void KeepWithinAllocation(Options& options) {
  const std::string job = EnvironmentVariable("SLURM_JOB_ID");
  if (job.empty()) return;
  // Where no control group confines a job, the machine's whole size shows.
  const int64_t per_task = Number("SLURM_CPUS_PER_TASK");
  const int64_t cpus = per_task > 0 ? per_task : Number("SLURM_CPUS_ON_NODE");
  if (options.cpus == 0) options.cpus = cpus;
  if (options.memory_bytes == 0) {
    const int64_t per_cpu = Number("SLURM_MEM_PER_CPU");
    options.memory_bytes = (per_cpu > 0 ? per_cpu * cpus : Number("SLURM_MEM_PER_NODE")) << 20;
  }
  // Slurm sets it for a job with GPUs, and leaves it unset for one without.
  if (!options.gpus && std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) options.gpus.emplace();

  // `cairn run` has no later worker to leave its jobs to.
  if (options.embedded) return;
  options.allocation = job;
  if (options.name.empty()) {
    const std::string node = EnvironmentVariable("SLURMD_NODENAME");
    options.name = (node.empty() ? HostName() : node) + "-" + job;
  }
  if (const int64_t end = Number("SLURM_JOB_END_TIME"); end > 0 && !options.seconds_left) {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    options.seconds_left = static_cast<double>(end) - now.count();
  }
}

}  // namespace cairn::worker

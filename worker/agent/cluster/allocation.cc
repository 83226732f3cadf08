#include "worker/agent/cluster/allocation.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/environment.h"
#include "base/text.h"
#include "worker/agent/cluster/script_variables.h"
#include "worker/agent/supervisor/memory_group.h"

namespace cairn::worker {
namespace {

int64_t Number(const char* name) {
  return std::max<int64_t>(ParseInteger(EnvironmentVariable(name)).value_or(0), 0);
}

int64_t GrantedCpus() {
  const int64_t per_task = Number("SLURM_CPUS_PER_TASK");
  const int64_t on_node = Number("SLURM_CPUS_ON_NODE");
  // The scaler's worker is its node's only task, so it also has what Slurm has rounded up to.
  if (Number(kAskedMebibytesVariable) > 0) return std::max(per_task, on_node);
  return per_task > 0 ? per_task : on_node;
}

int64_t MebibytesToOffer() {
  const int64_t granted = GrantedMebibytes();
  const int64_t asked = Number(kAskedMebibytesVariable);
  if (asked == 0) return granted;
  const int64_t there = supervisor::MemoryLimitBytes() >> 20;
  // Slurm may not count memory at all, and then other users' jobs need the node's too.
  if (granted == 0) return std::min(asked, there);
  // The worker's own share is given up where jobs would otherwise lack what they were promised.
  return std::min(std::max(granted - kWorkersOwnMebibytes, std::min(asked, granted)), there);
}

}  // namespace

int64_t GrantedMebibytes() {
  const std::string gpus = EnvironmentVariable("CUDA_VISIBLE_DEVICES");
  if (const int64_t per_gpu = Number("SLURM_MEM_PER_GPU"); per_gpu > 0 && !gpus.empty()) {
    return per_gpu * (std::ranges::count(gpus, ',') + 1);
  }
  const int64_t per_cpu = Number("SLURM_MEM_PER_CPU");
  return per_cpu > 0 ? per_cpu * GrantedCpus() : Number("SLURM_MEM_PER_NODE");
}

void KeepWithinAllocation(Options& options) {
  const std::string job = EnvironmentVariable("SLURM_JOB_ID");
  if (job.empty()) return;
  // Where no control group confines a job, the machine's whole size shows.
  if (options.cpus == 0) options.cpus = GrantedCpus();
  if (options.memory_bytes == 0) options.memory_bytes = MebibytesToOffer() << 20;
  // Slurm sets it for a job with GPUs, and leaves it unset for one without.
  if (!options.gpus && std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) options.gpus.emplace();

  // `cairn run` has no later worker to leave its jobs to.
  if (options.embedded) return;
  options.allocation = EnvironmentVariable(kAllocationVariable);
  if (options.allocation.empty()) options.allocation = job;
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

#include "worker/agent/cluster/job_variables.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "base/environment.h"
#include "base/text.h"
#include "storage/files/process.h"
#include "worker/agent/cluster/gang_network.h"
#include "worker/agent/common/assignment.h"

namespace cairn::worker {
namespace {

constexpr char kGloo[] = "GLOO_SOCKET_IFNAME";

// A file that names `node` for as many tasks as a step could have. It lasts as long as the worker.
std::string MakeHostFile(const std::string& node) {
  // srun reads as many lines as it has tasks.
  std::string lines;
  for (int task = 0; task < 1024; ++task) lines += node + "\n";
  const auto& file = *new absl::StatusOr<MemoryFile>(MemoryFile::Create(lines));
  return file.ok() ? absl::StrCat("/proc/", getpid(), "/fd/", file->descriptor()) : "";
}

// Without these, the srun of a job of one node would start its program on every node of the
// allocation.
void KeepStepsOnThisNode(std::map<std::string, std::string>& variables) {
  const std::string node = EnvironmentVariable("SLURMD_NODENAME");
  if (node.empty() || ParseInteger(EnvironmentVariable("SLURM_JOB_NUM_NODES")).value_or(1) == 1) {
    return;
  }
  static const std::string& host_file = *new std::string(MakeHostFile(node));
  variables.insert({{"SLURM_NNODES", "1"},
                    {"SLURM_JOB_NUM_NODES", "1"},
                    {"SLURM_NODELIST", node},
                    {"SLURM_JOB_NODELIST", node},
                    {"SLURM_TASKS_PER_NODE", "1"}});
  if (!host_file.empty()) variables.emplace("SLURM_HOSTFILE", host_file);
}

bool InheritsGloosInterface(const v1::Assignment& job) {
  if (job.environment().empty()) return !EnvironmentVariable(kGloo).empty();
  return std::ranges::any_of(job.environment(), [](const std::string& variable) {
    return variable.starts_with(absl::StrCat(kGloo, "="));
  });
}

}  // namespace

bool IsAboutWorkersLaunch(std::string_view name) {
  constexpr std::array kStarts = {"CAIRN_SLURM_",
                                  "PMI_",
                                  "PMIX_",
                                  "OMPI_COMM_WORLD_",
                                  "OMPI_MCA_ess",
                                  "MV2_COMM_WORLD_",
                                  "SLURM_NTASKS",
                                  "SLURM_NPROCS",
                                  "SLURM_PROCID",
                                  "SLURM_LOCALID",
                                  "SLURM_GTIDS",
                                  "SLURM_TASK_PID",
                                  "SLURM_STEP",
                                  "SLURM_SRUN_COMM_",
                                  "SLURM_PMI",
                                  "SLURM_MPI_TYPE",
                                  "SLURM_CPU_BIND",
                                  "SLURM_MEM_BIND",
                                  "SLURM_DISTRIBUTION",
                                  "SLURM_KILL_BAD_EXIT"};
  // Those of PMIX_MCA_ are settings, which sites make in their modules.
  return !name.starts_with("PMIX_MCA_") &&
         std::ranges::any_of(kStarts, [&](const char* start) { return name.starts_with(start); });
}

void AddClusterVariables(const v1::Assignment& job, std::map<std::string, std::string>& variables) {
  const bool spans_nodes = job.needs().nodes() > 1;
  if (!AllocationOf(job).empty()) {
    // A step would wait for the cpus that the worker's step, or another job's, already has.
    variables.emplace("SLURM_OVERLAP", "1");
    if (!spans_nodes) KeepStepsOnThisNode(variables);
  }
  if (!spans_nodes || InheritsGloosInterface(job)) return;
  if (const std::string name = InterfaceForGloo(job.master_address()); !name.empty()) {
    variables.emplace(kGloo, name);
  }
}

}  // namespace cairn::worker

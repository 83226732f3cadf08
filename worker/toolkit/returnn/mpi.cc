#include "worker/toolkit/returnn/mpi.h"

#include <cstdlib>
#include <thread>

#include "base/status.h"
#include "worker/toolkit/returnn/python.h"

namespace cairn::returnn {
namespace {

constexpr char kFolder[] = "mpi";
constexpr char kAgentName[] = "cairn-mpi-agent";
constexpr char kAgent[] = R"(#!/bin/sh
file=$(dirname "$0")/$1
shift
printf '%s\n' "$*" >"$file.new" && mv "$file.new" "$file"
)";

std::string NodeName(int64_t node) { return absl::StrCat("cairn-node-", node); }

}  // namespace

absl::StatusOr<std::vector<std::string>> PrepareMpirun() {
  const int64_t ranks = NumberInEnvironment("WORLD_SIZE", 1);
  const int64_t per_node = NumberInEnvironment("LOCAL_WORLD_SIZE", 1);
  std::string hosts = absl::StrCat("localhost:", per_node);
  for (int64_t node = 1; node < ranks / per_node; ++node) {
    absl::StrAppend(&hosts, ",", NodeName(node), ":", per_node);
  }
  const fs::path folder = fs::absolute(kFolder);
  CAIRN_RETURN_IF_ERROR(MakeFolders(folder));
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(folder / kAgentName, kAgent, 0777));
  const char* path = std::getenv("PATH");
  setenv("PATH", absl::StrCat(folder.native(), ":", path == nullptr ? "" : path).c_str(), 1);
  // Open MPI 4 and 5 have different names for the same settings. Inside an allocation, both would
  // otherwise ask Slurm for nodes.
  for (const auto& [prefix, shell] : {std::pair("OMPI_MCA_", "rsh"), {"PRTE_MCA_", "ssh"}}) {
    setenv(absl::StrCat(prefix, "plm_", shell, "_agent").c_str(), kAgentName, 1);
    setenv(absl::StrCat(prefix, "plm_", shell, "_no_tree_spawn").c_str(), "1", 1);
  }
  for (const char* name : {"SLURM_JOBID", "SLURM_JOB_ID"}) unsetenv(name);
  return std::vector<std::string>{
      "mpirun",    "-np",  absl::StrCat(ranks), "--host", hosts,
      "--bind-to", "none", "--map-by",          "slot",   "--leave-session-attached"};
}

absl::StatusOr<std::vector<std::string>> AwaitMpiDaemon() {
  if (NumberInEnvironment("LOCAL_RANK", 0) > 0) return std::vector<std::string>();
  // Rank 0's folder is this one's without "-rank-N".
  const std::string own = fs::current_path();
  const fs::path folder = fs::path(own.substr(0, own.rfind("-rank-"))) / kFolder;
  const fs::path file = folder / NodeName(NumberInEnvironment("GROUP_RANK", 0));
  // If rank 0 fails instead, the worker ends this wait.
  while (true) {
    std::error_code ignored;
    // Opening the folder makes NFS forget that the file was missing.
    const fs::directory_iterator listing(folder, ignored);
    const absl::StatusOr<std::string> command = ReadFile(file);
    if (command.ok()) return std::vector<std::string>{"/bin/sh", "-c", *command};
    if (!absl::IsNotFound(command.status())) return command.status();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace cairn::returnn

// A gang under Open MPI, as Horovod needs.
//
// Rank 0 runs mpirun for all ranks. Where mpirun would use ssh, it leaves the command in a file,
// and the first rank of that node runs it. So every process has its node's GPUs and limits, and
// ends with the job.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::returnn {

// For rank 0: the words to put before the program.
absl::StatusOr<std::vector<std::string>> PrepareMpirun();

// For the others: the command to run once mpirun has given it, or none for a rank without one.
absl::StatusOr<std::vector<std::string>> AwaitMpiDaemon();

}  // namespace cairn::returnn

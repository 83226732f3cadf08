// The processes below one, as /proc shows them. A subreaper keeps even those that call setsid or
// lose their parent.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::supervisor {

std::vector<pid_t> ChildrenOf(pid_t parent);

// Each parent comes before its children.
std::vector<pid_t> DescendantsOf(pid_t ancestor);

// Leaves the processes that are to get SIGTERM. Apptainer's own would pass it on, so that the job
// got it twice, and its
// helpers would take the image's files away while the job saves its state. They end with the job.
std::vector<pid_t> WithoutContainerRuntimes(std::vector<pid_t> processes);

// The memory that the processes hold and the kernel could not simply drop. Pages that they share
// count once for each, unless `exact`, which is slower.
int64_t MemoryOf(const std::vector<pid_t>& processes, bool exact);

}  // namespace cairn::supervisor

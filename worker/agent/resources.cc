#include "worker/agent/resources.h"

#include <sched.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "storage/files/file.h"
#include "worker/agent/gpus/selection.h"
#include "worker/agent/supervisor/memory_group.h"
#include "worker/agent/supervisor/process_tree.h"

namespace cairn::worker {
namespace {

uint32_t CountCpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return sysconf(_SC_NPROCESSORS_ONLN);
}

}  // namespace

absl::StatusOr<v1::Resources> FindResources(const Options& options) {
  v1::Resources resources;
  resources.set_cpu(options.cpus > 0 ? options.cpus : CountCpus());
  resources.set_memory_bytes(options.memory_bytes > 0 ? options.memory_bytes
                                                      : supervisor::MemoryLimitBytes());
  for (const std::string& label : options.labels) resources.add_labels(label);
  CAIRN_ASSIGN_OR_RETURN(const std::vector<v1::Gpu> gpus, SelectGpus(options));
  resources.mutable_gpus()->Add(gpus.begin(), gpus.end());
  return resources;
}

absl::StatusOr<size_t> SecureFilesForJobs(size_t wanted) {
  // A job keeps two open, and opens a few more for a moment to copy and digest.
  constexpr rlim_t kFilesPerJob = 6;
  rlim_t set_aside = 16;  // For the connection to the server, and then what is open already.
  std::error_code error;
  for (fs::directory_iterator file("/proc/self/fd", error), end; !error && file != end;
       file.increment(error)) {
    ++set_aside;
  }
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return wanted;
  const rlim_t needed = set_aside + kFilesPerJob * wanted;
  if (const rlimit raised = {std::min(needed, files.rlim_max), files.rlim_max};
      raised.rlim_cur > files.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0) {
    files = raised;
  }
  if (files.rlim_cur >= needed) return wanted;
  const std::string shortage = absl::StrCat("this worker may open only ", files.rlim_cur, " files");
  const std::string remedy = absl::StrCat("; raise `ulimit -n` to ", needed);
  if (files.rlim_cur < set_aside + kFilesPerJob) {
    return absl::FailedPreconditionError(absl::StrCat(shortage, ", too few for a job", remedy));
  }
  const size_t jobs = (files.rlim_cur - set_aside) / kFilesPerJob;
  spdlog::warn("{}, so it runs at most {} jobs at once{}", shortage, jobs, remedy);
  return jobs;
}

}  // namespace cairn::worker

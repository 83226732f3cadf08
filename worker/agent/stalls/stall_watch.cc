#include "worker/agent/stalls/stall_watch.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "base/units.h"
#include "storage/files/file.h"
#include "worker/agent/cluster/job_steps.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/common/ending.h"
#include "worker/agent/supervisor/kernel_files.h"
#include "worker/agent/supervisor/process_tree.h"

namespace cairn::worker {
namespace {

// Less than this may be a heartbeat, or a monitor that reads /proc.
constexpr double kLeastBytesPerSecond = 100'000;
// Writes to any further files are still seen in the kernel's counts.
constexpr int kMostFilesLookedAt = 10'000;

template <typename Value>
bool Changes(Value& last, Value now) {
  return std::exchange(last, now) != now;
}

size_t AddToStamp(size_t stamp, const struct stat& status) {
  return absl::HashOf(stamp, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

size_t AddFolderToStamp(size_t stamp, const fs::path& folder) {
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (int count = 0; !error && entry != fs::end(entry) && count < kMostFilesLookedAt; ++count) {
    if (struct stat status{}; lstat(entry->path().c_str(), &status) == 0) {
      stamp = AddToStamp(stamp, status);
    }
    entry.increment(error);
  }
  return stamp;
}

}  // namespace

StallWatch::StallWatch(const fs::path& store, const v1::Assignment& job, pid_t supervisor, Time now)
    : limit_(job.stall_seconds()),
      period_(std::clamp(job.stall_seconds() / 20, 0.05, 30.0)),
      supervisor_(supervisor),
      last_look_(now) {
  const uint32_t first = FirstRank(job);
  for (uint32_t rank = 0; rank < job.ranks(); ++rank) {
    AttemptPaths paths(job.key().job_id(), job.key().number(), rank);
    paths.stem = store / paths.stem;
    if (rank >= first && rank < first + LocalRanks(job)) {
      own_ranks_.push_back(std::move(paths));
    } else if (rank % LocalRanks(job) == 0) {
      other_nodes_.push_back(paths.job_file());
    }
  }
}

int StallWatch::period_ms() const { return static_cast<int>(period_.count() * 1000); }

std::optional<v1::Ending> StallWatch::Look(Time now) {
  if (now - last_look_ < period_) return std::nullopt;
  const Seconds elapsed = now - std::exchange(last_look_, now);
  const bool has_progress = HasOwnProgress(elapsed);
  if (has_progress && !other_nodes_.empty()) {
    utimensat(AT_FDCWD, own_ranks_[0].job_file().c_str(), nullptr, 0);
  }
  // A long gap means that this worker was suspended, and the job most likely with it.
  quiet_ =
      has_progress || HasProgressElsewhere() ? Seconds{} : quiet_ + std::min(elapsed, 4 * period_);
  if (quiet_ < limit_) return std::nullopt;
  return MakeEnding(
      v1::OUTCOME_STALLED,
      absl::StrCat("stalled: no rank wrote to its log, its events or a file, or read data, for ",
                   FormatSeconds(limit_.count()),
                   "; if it is only quiet, give it a longer needs.silence"));
}

// The working folders are looked at last, so they are never walked while a gang writes to its logs.
bool StallWatch::HasOwnProgress(Seconds elapsed) {
  int64_t logged = 0;
  for (const AttemptPaths& rank : own_ranks_) {
    for (const fs::path& file : {rank.log(), rank.events()}) {
      if (struct stat status{}; stat(file.c_str(), &status) == 0) logged += status.st_size;
    }
  }
  const bool has_moved_data = HasMovedData(elapsed);
  if (Changes(logged_bytes_, logged) || has_moved_data) return true;
  size_t stamp = 0;
  for (const AttemptPaths& rank : own_ranks_) stamp = AddFolderToStamp(stamp, rank.work());
  return Changes(folders_stamp_, stamp);
}

// The kernel counts what each process reads and writes, wherever that is, and apart from that what
// reaches or leaves storage, which includes mapped files.
bool StallWatch::HasMovedData(Seconds elapsed) {
  int64_t stored = 0;
  int64_t moved = 0;
  std::vector<pid_t> processes = supervisor::DescendantsOf(supervisor_);
  std::vector<std::string> job_files;
  job_files.reserve(own_ranks_.size());
  for (const AttemptPaths& rank : own_ranks_) job_files.push_back(rank.job_file());
  AddProcessesOfSteps(job_files, processes);
  for (const pid_t process : processes) {
    const std::string counts = supervisor::ReadKernelFile(absl::StrCat("/proc/", process, "/io"));
    stored += supervisor::NumberAfter(counts, "write_bytes:");
    for (const char* count : {"rchar:", "wchar:", "read_bytes:"}) {
      moved += supervisor::NumberAfter(counts, count);
    }
  }
  const bool has_stored = stored > std::exchange(stored_bytes_, stored);
  const auto pace =
      static_cast<double>(moved - std::exchange(moved_bytes_, moved)) / elapsed.count();
  return has_stored || pace >= kLeastBytesPerSecond;
}

// A file is opened, since NFS would otherwise answer from its cache. A node that has none yet is
// still checking or copying its inputs, and the others rightly wait for it.
bool StallWatch::HasProgressElsewhere() {
  size_t stamp = 0;
  for (const fs::path& path : other_nodes_) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status{};
    if (fstat(file.get(), &status) != 0) return true;
    stamp = AddToStamp(stamp, status);
  }
  return Changes(others_stamp_, stamp);
}

}  // namespace cairn::worker

// Turns what a job wrote into outputs, which are synced to disk, read-only and digested.
#pragma once

#include <deque>
#include <string>

#include "absl/status/statusor.h"
#include "cairn/v1/worker.pb.h"
#include "proto/workspace/workspace.h"

namespace cairn::worker {

// Keeps the files of rank 0 of one attempt. Each `path` is relative to that rank's working folder,
// or absolute and inside it.
class OutputKeeper {
 public:
  OutputKeeper(fs::path store, const v1::Assignment& job);

  // Syncs the folders above the working folder, once. Doing so while the job runs saves time after
  // it.
  absl::Status SyncAncestors();

  // An output of a job that has ended.
  absl::StatusOr<v1::Output> Collect(const std::string& name, const std::string& path);
  // An output of a job that is still running. `asked` is a time, by the store's clock, at which the
  // job had already asked for this. A file that has been written since then is refused.
  absl::StatusOr<v1::Output> Publish(const std::string& name, const std::string& path,
                                     const timespec& asked);
  absl::StatusOr<v1::Output> KeepResumeState(const std::string& path, bool move);

  // Both take the `path` that KeepResumeState gave. The first removes the states before one that
  // the server has recorded, and the second removes a state that will never be sent.
  void DropResumeStatesBefore(const std::string& path);
  void DropResumeState(const std::string& path);

 private:
  absl::StatusOr<fs::path> Inside(const std::string& path) const;
  absl::StatusOr<v1::Output> Seal(const std::string& name, const fs::path& stored);
  fs::path NextKeptFolder();

  const fs::path store_;
  const AttemptPaths paths_;
  const bool may_share_;
  bool ancestors_synced_ = false;
  uint32_t kept_count_ = 0;
  std::deque<fs::path> resume_folders_;
};

// Whether the store's disk has no room, in which case a careless job's files may be cut short.
bool DiskIsFull(const fs::path& store);

v1::Output ValueOutput(const std::string& name, std::string json);

}  // namespace cairn::worker

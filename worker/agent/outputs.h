// Turns what a job wrote into outputs: synced, read-only and digested.
#pragma once

#include <deque>
#include <string>

#include "absl/status/statusor.h"
#include "cairn/v1/worker.pb.h"
#include "proto/workspace/workspace.h"

namespace cairn::worker {

// For rank 0 of one attempt. A `path` is from its working folder, or absolute and inside it.
class OutputKeeper {
 public:
  OutputKeeper(fs::path store, const v1::Assignment& job);

  // Syncs the folders above the working folder, once. Doing so while the job runs saves time after
  // it.
  absl::Status SyncAncestors();

  // An output of a job that has ended.
  absl::StatusOr<v1::Output> Collect(const std::string& name, const std::string& path);
  // One of a job that goes on. It fails if the file has been written since `asked`, a time on the
  // store's clock by which the job had asked for this.
  absl::StatusOr<v1::Output> Publish(const std::string& name, const std::string& path,
                                     const timespec& asked);
  absl::StatusOr<v1::Output> KeepResumeState(const std::string& path, bool move);

  // By the `path` of a resume state: those before one that the server has, and one that it never
  // will.
  void DropResumeStatesBefore(const std::string& path);
  void DropResumeState(const std::string& path);

  // Whether the disk has no room, in which case a careless job's files may be cut short.
  bool DiskIsFull() const;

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

v1::Output ValueOutput(const std::string& name, std::string json);

}  // namespace cairn::worker

// The folder on this machine's own disk that holds staged copies (docs/writing/staging.md). All of
// a user's workers on the machine share it, whatever their workspaces.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/worker.pb.h"
#include "storage/files/file.h"
#include "worker/agent/common/options.h"

namespace cairn::worker {

class Scratch {
 public:
  // Chooses the place, and creates nothing.
  explicit Scratch(const Options& options);

  // From any thread. Makes the folder if it is missing. The error says why nothing can be staged.
  absl::StatusOr<fs::path> Open() const;
  int64_t limit_bytes() const { return limit_bytes_; }  // 0: half of the disk.
  // How long the copying for one job may take. If it outlasted each allocation, the job would never
  // start.
  double most_seconds() const { return most_seconds_; }

  // From any thread: copies have come or gone.
  void NoteChange() { has_changed_ = true; }

  // For one thread at a time. Adds what is staged to a hello, and to another message if that has
  // changed. Other workers' changes are noticed within a few seconds.
  void AddKeys(v1::WorkRequest& message);

 private:
  const absl::StatusOr<fs::path> folder_;
  const int64_t limit_bytes_;
  const double most_seconds_;
  std::atomic<bool> has_changed_ = false;
  std::chrono::steady_clock::time_point next_look_;
  std::vector<std::string> told_;
};

}  // namespace cairn::worker

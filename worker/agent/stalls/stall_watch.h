// Tells when a whole gang has stopped making progress.
//
// A rank that waits in NCCL keeps its core and its GPU busy, so neither counts. What counts is that
// any rank writes to its log, its events or a file, or moves data at some pace. Each node watches
// its own ranks, and tells the others by touching its first rank's job file, which all of them see.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "cairn/v1/worker.pb.h"
#include "proto/workspace/workspace.h"

namespace cairn::worker {

// For one node of one attempt, on one thread.
class StallWatch {
 public:
  using Time = std::chrono::steady_clock::time_point;

  StallWatch(const fs::path& store, const v1::Assignment& job, pid_t supervisor, Time now);

  // Look must be called at least this often.
  int period_ms() const;
  // Gives the attempt's ending once it has stalled. Most calls return at once.
  std::optional<v1::Ending> Look(Time now);

 private:
  using Seconds = std::chrono::duration<double>;

  bool HasOwnProgress(Seconds elapsed);
  bool HasMovedData(Seconds elapsed);
  bool HasProgressElsewhere();

  const Seconds limit_;
  const Seconds period_;
  const pid_t supervisor_;
  std::vector<AttemptPaths> own_ranks_;  // With absolute paths.
  std::vector<fs::path> other_nodes_;    // The files that they touch.

  Time last_look_;
  Seconds quiet_{};
  int64_t logged_bytes_ = 0;
  int64_t stored_bytes_ = 0;
  int64_t moved_bytes_ = 0;
  size_t folders_stamp_ = 0;
  size_t others_stamp_ = 0;
};

}  // namespace cairn::worker

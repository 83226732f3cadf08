// Keeps a job's sentinel (see sentinel.h), and says what its failure means for the attempt.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>

#include "worker/agent/cluster/sentinel.h"
#include "worker/agent/common/options.h"

namespace cairn::worker {

class SentinelWatch {
 public:
  // Waits for at most that long for the attempt to be told to stop, and gives the ending if it was.
  using AwaitStop = std::function<std::optional<v1::Ending>(std::chrono::seconds)>;

  // Sets `allocation_is_ending` when the sentinel shows that, so that the worker drains.
  SentinelWatch(const v1::Assignment& job, fs::path mark, const Options& options,
                std::atomic<bool>& allocation_is_ending, AwaitStop await_stop);

  bool is_starting() const { return sentinel_.is_starting(); }
  bool is_in_place() const { return sentinel_.is_in_place(); }

  // To be called again and again until the sentinel is in place. Returns an ending if the job
  // cannot get one. None of its steps has begun by then.
  std::optional<v1::Ending> Advance();

  // For a job that has exited. Returns an ending if the sentinel has gone, since the job's steps
  // may then have left at a signal that this worker never got.
  std::optional<v1::Ending> EndingIfSignalled();

 private:
  bool StillEchoes();
  std::optional<v1::Ending> EndingIfAllocationEnds();

  const v1::Assignment& job_;
  const Options& options_;
  std::atomic<bool>& allocation_is_ending_;
  const AwaitStop await_stop_;
  Sentinel sentinel_;
  int failed_starts_ = 0;
};

}  // namespace cairn::worker

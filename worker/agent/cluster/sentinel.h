// Slurm gives notice of a preemption by signalling an allocation's steps, and not its batch script.
// So do `scancel --signal` and `sbatch --signal`. A worker that the script started without `srun`
// therefore hears nothing, while a step of one of its jobs may save its state and exit with 0.
//
// Such a worker gives that job a sentinel: one more step, which only echoes lines and which any
// such signal ends. If it still echoes after the job has ended, then there was no signal.
// The reverse does not hold, since the job may have ended the sentinel itself, with `scancel` or by
// killing every `srun`.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>

#include "absl/status/statusor.h"
#include "cairn/v1/worker.pb.h"
#include "storage/files/file.h"

namespace cairn::worker {

// Whether the job has an allocation, and this process is in none of that one's ordinary steps.
bool MayMissNotice(const v1::Assignment& job);

// Asks Slurm whether it is preempting the job's allocation. It is false if Slurm does not answer.
bool IsBeingPreempted(const v1::Assignment& job);

// Whether this process's allocation is in the last quarter of its time, where a signal is most
// likely that of `sbatch --signal`.
bool IsLateInAllocation();

class Sentinel {
 public:
  // The job's `srun` creates the file `mark`, and waits until that is no longer empty.
  Sentinel(const v1::Assignment& job, fs::path mark) : job_(job), mark_(std::move(mark)) {}
  ~Sentinel();

  // To be called again and again while the job runs. It starts the sentinel once the mark is there,
  // and lets the job's `srun` go on once the sentinel is in place. After an error, the next call
  // starts a new sentinel.
  absl::Status Advance();
  bool is_starting() const { return srun_ > 0 && !is_in_place_; }
  bool is_in_place() const { return is_in_place_; }

  // Sends a line, whose echo AwaitEcho then looks for.
  void Ask();
  // Returns whether the echo has come within `time`. It fails if the sentinel has ended.
  absl::StatusOr<bool> AwaitEcho(std::chrono::milliseconds time);

 private:
  absl::Status Start();
  absl::Status ReleaseStepsAtEcho();
  void Dismiss();

  const v1::Assignment& job_;
  const fs::path mark_;
  pid_t srun_ = -1;
  Descriptor input_;
  Descriptor output_;
  std::string heard_;  // Since the last question.
  bool is_in_place_ = false;
};

}  // namespace cairn::worker

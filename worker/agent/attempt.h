// Takes this node's share of one attempt from the check of its inputs, through staging and its
// processes, to its last report.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "worker/agent/cluster/memory_guard.h"
#include "worker/agent/cluster/sentinel_watch.h"
#include "worker/agent/common/mailbox.h"
#include "worker/agent/common/options.h"
#include "worker/agent/gpus/monitor.h"
#include "worker/agent/inputs/checker.h"
#include "worker/agent/launch/supervisor_link.h"
#include "worker/agent/results/event_reader.h"
#include "worker/agent/results/sources.h"
#include "worker/agent/staging/stager.h"
#include "worker/agent/stalls/stall_watch.h"
#include "worker/agent/supervisor/protocol.h"

namespace cairn::worker {

// What all of a worker's attempts share.
struct WorkerState {
  const Options options;
  const fs::path store;
  const std::vector<std::string> environment;
  const std::string parent_group;  // Empty if the kernel will not enforce memory limits for us.
  InputChecker inputs;
  Mailbox mailbox;
  SourceMemory sources;
  Scratch scratch{options};
  GpuMonitor gpus;
  MemoryGuard memory_guard;
  std::atomic<bool> server_is_local = true;
  // The worker has been stopped from outside, as by a signal.
  std::atomic<bool> signalled = false;
  // An attempt has found that the allocation has no time for further jobs, so the worker drains.
  std::atomic<bool> allocation_is_ending = false;
  // The worker is going away, so attempts no longer wait for the server to take their reports.
  std::atomic<bool> giving_up = false;
};

class Attempt {
 public:
  Attempt(WorkerState& worker, v1::Assignment job);

  const v1::Assignment& job() const { return job_; }

  // Returns the last report. Starts a supervisor if `link` has none, and drops one that has died.
  v1::Report Run(std::unique_ptr<SupervisorLink>& link);

  // Any thread may call this. The attempt ends with the `ending` of the first call, unless the job
  // has already succeeded.
  void Stop(const v1::Ending& ending, double grace_seconds);

  // An empty report with this attempt's key.
  v1::Report NewReport() const;

 private:
  v1::Ending RunToEnding(std::unique_ptr<SupervisorLink>& link);
  absl::Status Launch(std::unique_ptr<SupervisorLink>& link);
  v1::Ending NotLaunched(const absl::Status& status) const;
  std::optional<supervisor::Result> Supervise(SupervisorLink& link);
  int CheckHealth(int timeout_ms);
  bool ForwardEvents(bool ended);
  bool ReadEvents(bool ended);
  void DrainEvents();
  void AddSources();
  absl::Status CollectOutputs();
  std::optional<v1::Ending> CheckInputs();
  std::optional<v1::Ending> CheckInputsAgain();
  std::optional<v1::Ending> StopRequest();
  bool AwaitStop(std::chrono::duration<double> time);
  v1::Ending Judge(const supervisor::Result& result);
  bool EndedWithWorker(const supervisor::Result& result);
  bool WantsLongerAllocation(const supervisor::Result& result) const;

  WorkerState& worker_;
  v1::Assignment job_;
  const Key key_;
  OutputKeeper keeper_;
  std::optional<EventReader> events_;      // On node 0, once it has started.
  std::optional<SourceRecorder> sources_;  // Likewise.
  std::optional<Stager> stager_;           // If it stages anything.
  std::unique_ptr<GpuMonitor::Tenancy> gpus_;
  std::optional<StallWatch> stalls_;
  std::optional<SentinelWatch> sentinel_;  // If the worker may miss Slurm's signals.
  Sightings sightings_;
  v1::Report report_;                  // What has not been posted yet.
  std::optional<v1::Ending> aborted_;  // Set if the worker has ended it for a fault.
  std::string posted_resume_path_;
  std::string program_;

  std::mutex mutex_;
  std::condition_variable stopped_;
  std::optional<v1::Ending> stop_;  // Guarded by mutex_.
  int socket_ = -1;                 // While the supervisor has the job. Guarded by mutex_.
};

}  // namespace cairn::worker

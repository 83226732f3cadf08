// One node's share of one attempt, from its checks to its last report.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "worker/agent/agent.h"
#include "worker/agent/events.h"
#include "worker/agent/gpus/monitor.h"
#include "worker/agent/inputs.h"
#include "worker/agent/mailbox.h"
#include "worker/agent/sources.h"
#include "worker/agent/staging/stager.h"
#include "worker/agent/stalls/stall_watch.h"
#include "worker/agent/supervisor_link.h"
#include "worker/agent/supervisor/protocol.h"

namespace cairn::worker {

// What all of a worker's attempts share.
struct Site {
  const Options options;
  const fs::path store;
  const std::vector<std::string> environment;
  const std::string parent_group;  // Empty if the kernel will not enforce memory limits for us.
  InputChecker inputs;
  Mailbox mailbox;
  SourceMemory sources;
  Scratch scratch{options};
  GpuMonitor gpus;
  std::atomic<bool> server_is_local = true;
  std::atomic<bool> signalled = false;
  std::atomic<bool> too_short_for_jobs = false;  // A job has said so of the allocation's time.
  std::atomic<bool> giving_up = false;           // On ever reaching the server.
};

class Attempt {
 public:
  Attempt(Site& site, v1::Assignment job);

  const v1::Assignment& job() const { return job_; }

  // Returns the last report. Starts a supervisor if `link` has none, and drops one that has died.
  v1::Report Run(std::unique_ptr<SupervisorLink>& link);

  // From any thread. The first `ending` stands, unless the job has already succeeded.
  void Stop(const v1::Ending& ending, double grace_seconds);

  v1::Report NewReport() const;

 private:
  v1::Ending Conduct(std::unique_ptr<SupervisorLink>& link);
  absl::Status Launch(std::unique_ptr<SupervisorLink>& link);
  v1::Ending NotLaunched(const absl::Status& status) const;
  std::optional<supervisor::Result> Supervise(SupervisorLink& link);
  int CheckHealth(int timeout_ms);
  bool Forward(bool ended);
  bool ReadEvents(bool ended);
  void DrainEvents();
  void AddSources();
  v1::Ending Judge(const supervisor::Result& result) const;
  std::string DescribeExit(const supervisor::Result& result, uint32_t rank) const;
  absl::Status CollectOutputs();
  std::optional<v1::Ending> CheckInputs();
  std::optional<v1::Ending> CheckInputsAgain();
  std::optional<v1::Ending> StopRequest();
  bool EndedWithAllocation(const supervisor::Result& result);
  bool WantsLongerAllocation(const supervisor::Result& result) const;

  Site& site_;
  v1::Assignment job_;
  const Key key_;
  OutputKeeper keeper_;
  std::optional<EventReader> events_;      // On node 0, once it has started.
  std::optional<SourceRecorder> sources_;  // The same.
  std::optional<Stager> stager_;           // If it stages anything.
  std::unique_ptr<GpuMonitor::Tenancy> gpus_;
  std::optional<StallWatch> stalls_;
  Sightings sightings_;
  v1::Report report_;                  // What has not been posted yet.
  std::optional<v1::Ending> aborted_;  // For something that it reported.
  std::string posted_resume_path_;
  std::string program_;

  std::mutex mutex_;
  std::condition_variable stopped_;
  std::optional<v1::Ending> stop_;  // Guarded by mutex_.
  int socket_ = -1;                 // While the supervisor has the job. Guarded by mutex_.
};

}  // namespace cairn::worker

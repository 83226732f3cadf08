// Watches a worker's cards: who else is on them, their hardware errors, and how busy each job keeps
// them. Any thread may use it. Only its own thread calls the driver, which can hang on a sick card.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cairn/v1/worker.pb.h"
#include "worker/agent/common/options.h"

namespace cairn::worker {

class GpuMonitor {
  struct Watched;  // One card, and what has been seen of it.
  struct Tenant;   // One attempt, and its use of each of its cards.

 public:
  // A tenancy is one attempt's use of its cards, from just before its launch until its end.
  class Tenancy {
   public:
    Tenancy(GpuMonitor& monitor, Tenant& tenant) : monitor_(monitor), tenant_(tenant) {}
    Tenancy(const Tenancy&) = delete;
    ~Tenancy();

    void SetSupervisor(pid_t supervisor);
    // For Report::gpu_idle_seconds, if the server should hear of a change.
    std::optional<double> TakeIdleNews();
    // How the attempt ends, if one of its cards is lost. It would hang there rather than fail.
    std::optional<v1::Ending> EndingIfLost();
    // Adds how long the cards were busy, and turns a failure into OUTCOME_GPU_FAULT if one of them
    // has had a hardware error meanwhile.
    void Complete(v1::Ending& ending);

   private:
    GpuMonitor& monitor_;
    Tenant& tenant_;
  };

  GpuMonitor();
  ~GpuMonitor();

  // It has a thread only if NVML knows some of the cards. That calls `on_change` when TakeChanges
  // has news.
  void Start(const Options& options, const v1::Resources& resources,
             std::function<void()> on_change);

  // For a new connection, this notes in `resources` which cards are unavailable. TakeChanges then
  // gives what has changed since.
  void Describe(v1::Resources& resources);
  void TakeChanges(v1::WorkRequest& message);

  // Looks at the job's cards once more. Null if one is unavailable, which TakeChanges then tells.
  std::unique_ptr<Tenancy> Admit(const v1::Assignment& job);

 private:
  using Time = std::chrono::steady_clock::time_point;

  void Watch(const std::stop_token& stop);
  void Look(Watched& watched, bool is_asked_for);
  void Apportion(const Watched& watched, Time now);
  bool HasJobsAround(const Watched& watched) const;
  void AwaitLook(std::unique_lock<std::mutex>& lock);

  std::chrono::duration<double> idle_limit_{};
  std::function<void()> on_change_;

  std::mutex mutex_;  // Guards all below, but for what Watched says is the thread's own.
  std::condition_variable_any wake_;
  std::vector<std::unique_ptr<Watched>> cards_;
  std::list<Tenant> tenants_;
  uint64_t looks_asked_for_ = 0;
  uint64_t looks_taken_ = 0;
  std::jthread thread_;
};

}  // namespace cairn::worker

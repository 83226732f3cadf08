// Keeps Slurm's queue in step with the server's waiting work. Each round reads both afresh, so a
// scaler can be restarted at any time. It remembers only how long it has waited for something, and
// what it has already logged.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "deploy/slurm/batch_script.h"
#include "deploy/slurm/commands.h"
#include "deploy/slurm/sizing.h"
#include "deploy/slurm/submitter.h"

namespace cairn::slurm {

class Scaler {
 public:
  using Clock = std::chrono::steady_clock;

  // What a round goes by. List the queue before asking the server, so that a worker which joins in
  // between is not missed by both.
  struct View {
    std::vector<site::Pool> pools;
    std::vector<QueueEntry> queue;
    v1::GetDemandResponse server;
    Clock::time_point now;
    std::set<std::string> silent_clusters;  // Their jobs are missing from `queue`.
  };

  // Has the worker of that name finish its jobs and leave.
  using Drain = std::function<absl::Status(const std::string& worker)>;

  Scaler(Origin origin, const Commands& commands, Clock::duration interval, Drain drain)
      : origin_(std::move(origin)),
        commands_(commands),
        submitter_(origin_, commands),
        interval_(interval),
        drain_(std::move(drain)) {}

  // The clusters whose queues a view needs: the pools', and any that still has an allocation.
  std::set<std::string> Clusters(const std::vector<site::Pool>& pools) const;

  // Submits and cancels, and logs what it does. Fails only if sbatch is missing.
  absl::Status Round(const View& view);

  // The requests that a round would make, and the reasons for those it could not.
  Sizing Foresee(const View& view);

 private:
  struct Allocation;
  // What earlier rounds have seen of one allocation.
  struct History {
    std::optional<Clock::time_point> unwanted_since;
    std::optional<Clock::time_point> short_of_workers_since;
    bool was_whole = false;     // All of its workers have been connected at once.
    bool had_its_gpus = false;  // In the last round.
    bool is_given_up = false;
    std::string reason;
  };
  // How often in a row allocations of one shape have failed, and when to ask for one again.
  struct Setback {
    int count = 0;
    Clock::time_point until;
  };

  std::vector<Allocation> Survey(const View& view) const;
  Sizing Decide(const View& view, std::vector<Allocation>& allocations) const;
  void NoteEndings(const View& view);
  void Tend(const View& view, const Allocation& allocation);
  void CheckWorkers(const View& view, const Allocation& allocation);
  bool CheckGpus(const View& view, const Allocation& allocation);
  bool AskForMoreCpus(const site::Pool& pool, const Allocation& allocation,
                      const v1::Demand& demand);
  void BackOff(const Shape& shape, Clock::time_point now, const std::string& why);

  const Origin origin_;
  const Commands& commands_;
  Submitter submitter_;
  const Clock::duration interval_;
  const Drain drain_;
  std::map<std::string, History> known_;  // By id, until it has ended.
  std::map<Shape, Setback> setbacks_;
  // Where memory cannot be asked for but comes with cpus: how many a shape takes for its memory.
  std::map<Shape, uint32_t> cpus_for_memory_;
  std::set<std::string> said_impossible_;
};

}  // namespace cairn::slurm

// Which ready job goes to which workers.
//
// Higher priority goes first, then the experiment with the smallest share of the cluster, then the
// job that was submitted first. A job that does not fit yet holds on to the room it is waiting for,
// so smaller jobs cannot starve it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/functional/function_ref.h"
#include "server/core/cluster.h"
#include "server/core/graph.h"
#include "server/core/seating.h"

namespace cairn::core {

struct Placement {
  JobIndex job;
  std::vector<Seat> seats;  // By node.
  // The job is sent ahead: the worker is full, but its jobs take less time than a commit does, so
  // it gets the next ones early and queues them.
  bool ahead = false;
};

class Placer {
 public:
  Placer(const Graph& graph, const Cluster& cluster) : graph_(graph), cluster_(cluster) {}

  // Queues the job, or takes it out, as its state now demands. If others can take it, it stays off
  // the worker `avoided`.
  void Update(JobIndex job, WorkerId avoided);

  // Adds to or takes from an experiment's use of the cluster.
  void Charge(ExperimentIndex experiment, const Settings& needs, int sign);

  // Records whether the experiment's last job with these settings was brief enough to send others
  // ahead.
  void NoteBrevity(ExperimentIndex experiment, SettingsIndex settings, bool brief);

  // Calls `start` for each job that can go now; it must occupy the seats and charge for them.
  void Place(absl::FunctionRef<void(const Placement&)> start);

  // The ready jobs that no worker could ever take.
  std::vector<JobIndex> Misfits() const;

  // The ready jobs, in groups that need the same: by priority, and then as they were submitted.
  struct Backlog {
    SettingsIndex settings;
    JobIndex first;
    size_t count;
  };
  std::vector<Backlog> Backlogs() const;

  // The job that is holding on to room, if any.
  std::optional<JobIndex> Reserving() const;

 private:
  // Jobs that are alike for placement share a queue, so the cost of placing grows with the number
  // of queues and not with the number of jobs.
  struct Key {
    ExperimentIndex experiment;
    SettingsIndex settings;
    WorkerId avoided;
    bool suspect;

    auto operator<=>(const Key&) const = default;
  };
  struct Queue {
    absl::btree_set<JobIndex> jobs;
    // 0 unless its first job has been passed over for lack of room. It is then the queue's turn
    // among such queues, which go before all others of their priority.
    uint64_t overtaken = 0;
  };
  using Queues = std::map<Key, Queue>;
  struct Usage {
    int64_t cpu = 0;
    int64_t gpu_share = 0;
  };

  auto Rank(const Queues::value_type& queue) const;
  SeatFinder FinderFor(const Queues::value_type& queue) const;
  void PlaceInOrder(absl::FunctionRef<void(const Placement&)> start);
  void PlaceAhead(Queues::iterator queue, absl::FunctionRef<void(const Placement&)> start);
  JobIndex Pop(Queues::iterator queue);

  const Graph& graph_;
  const Cluster& cluster_;
  Queues queues_;
  std::vector<Queues::value_type*> queue_of_;  // By job.
  std::map<ExperimentIndex, Usage> usage_;
  std::set<std::pair<ExperimentIndex, SettingsIndex>> brief_;
  uint64_t overtakings_ = 0;
  // What the last round of placing saw. Most turns bring only heartbeats, and need no new round.
  std::optional<uint64_t> seen_version_;
  Time seen_at_{};
};

}  // namespace cairn::core

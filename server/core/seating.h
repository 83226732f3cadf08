// Which workers, and which of their cards, one job gets.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/core/cluster.h"
#include "server/core/graph.h"

namespace cairn::core {

// Where one node of a job runs.
struct Seat {
  WorkerId worker;
  std::vector<std::string> gpus;
};

// The needs of the jobs that wait for room on a worker, and which later jobs must leave to them.
using Reservations = std::map<WorkerId, const Settings*>;

class SeatFinder {
 public:
  // The job stays off the worker `excluded`.
  SeatFinder(const Graph& graph, const Cluster& cluster, const Job& job, WorkerId excluded)
      : graph_(graph),
        cluster_(cluster),
        job_(job),
        needs_(graph.settings(job.settings())),
        excluded_(excluded) {}

  // One for each node, or none if there is no room for all.
  std::vector<Seat> Find(const Reservations& reservations) const;

  // Marks the workers that are nearest to having room. Returns whether that keeps any room idle.
  bool Reserve(Reservations& reservations) const;

  // Whether the job is a gang, and a worker that suits it has only just joined. The other workers
  // of that allocation will soon follow, so the first must not be given to another job.
  bool AwaitsPeers() const;

 private:
  struct Option {
    WorkerId worker;
    std::vector<const Gpu*> gpus;  // Those with room, the best first.
    // Two for each of the job's files that is staged there, and one for a shared card.
    size_t merit;
  };

  bool IsAllowed(WorkerId id, const Worker& worker) const;
  bool HasRoom(const Worker& worker, const Settings& reserved) const;
  bool MayAwaitPeers(const Worker& worker) const;
  std::vector<const Gpu*> FreeGpus(const Worker& worker, const Settings& needs) const;
  std::vector<const Gpu*> UnreservedGpus(const Worker& worker, const Settings& reserved) const;
  std::vector<uint64_t> FindStaged() const;

  const Graph& graph_;
  const Cluster& cluster_;
  const Job& job_;
  const Settings& needs_;
  const WorkerId excluded_;
};

}  // namespace cairn::core

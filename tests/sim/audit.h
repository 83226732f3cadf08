// What must hold whatever the scheduler chooses. Each breach fails the running test.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "server/core/scheduler.h"
#include "tests/sim/simulated_worker.h"

namespace cairn::sim {

// How often the rarer things came up, so that a simulation that no longer reaches one is noticed.
struct Coverage {
  uint64_t shared_cards = 0;
  uint64_t staged_placements = 0;
  uint64_t memory_kills = 0;
  uint64_t gpu_faults = 0;
};

// Follows the committed changes in a model of its own.
class Audit {
 public:
  // `jobs` are in the order of their indexes in the scheduler.
  Audit(const std::deque<core::Submission::Entry>& jobs, Coverage& coverage)
      : jobs_(jobs), coverage_(coverage) {}

  void NoteLaunch(const Assignment& job);
  void Follow(const db::Change& change);
  // Gangs are whole, and no card is given away more than once over.
  void CheckSeats(const core::Scheduler& scheduler);
  // The attempts that the last Dispatch opened are on cards that can take them, within their
  // workers' memory, and where their files are if there was room.
  void CheckNewPlacements(const core::Scheduler& scheduler, const db::Changes& changes);

 private:
  void Open(const db::Attempt& attempt);
  void Update(const db::Attempt& attempt);

  const std::deque<core::Submission::Entry>& jobs_;
  Coverage& coverage_;
  // By job, the number of its running attempt, and of the attempt whose result was accepted.
  std::map<core::JobIndex, uint32_t> open_;
  std::map<core::JobIndex, uint32_t> accepted_;
  std::set<core::JobIndex> lost_part_;
  std::set<std::pair<core::JobIndex, std::string>> outputs_;
  std::set<std::tuple<std::string, uint32_t, uint32_t>> launched_;  // Job id, attempt and node.
};

// The fingerprints of what the attempt reads from its node's disk.
std::vector<uint64_t> StagedFor(const core::Graph& graph, const db::Attempt& attempt);

// Checks that the indexes and totals which the cluster updates step by step equal those that are
// computed afresh from its workers.
void CheckIndexes(const core::Cluster& cluster);

}  // namespace cairn::sim

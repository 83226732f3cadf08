// The workers, and what of each is in use.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "storage/db/records.h"

namespace cairn::core {

// On a clock of the server's own, which only moves forward.
using Time = std::chrono::milliseconds;

// From 1, and never reused while the server runs.
using WorkerId = uint32_t;

struct Gpu {
  std::string id;
  std::string uuid;  // This and the rest may be unknown.
  std::string model;
  int64_t memory_bytes = 0;
};

// What a worker says of itself.
struct WorkerOffer {
  std::string instance;
  std::string name;
  std::string host;
  uint32_t cpu = 0;
  int64_t memory_bytes = 0;
  std::vector<Gpu> gpus;
  std::vector<std::string> labels;
  bool embedded = false;
  uint64_t connection = 0;
  std::string allocation;
  std::optional<Time> deadline;  // When it will stop its jobs.
  Time span{};                   // From its start to its deadline.
  Time idle_limit{};             // 0: it stays.

  // Whoever started it on demand can start a larger one.
  bool IsOnDemand() const { return !allocation.empty() && idle_limit > Time{}; }
};

struct Worker {
  WorkerOffer offer;  // Only the names are known of one that has not dialled since a restart.
  bool connected = false;
  bool draining = false;
  Time lease_end{};
  std::optional<Time> resting_until;
  uint32_t strikes = 0;  // Jobs that would not start here but did elsewhere, since one did here.
  bool set_aside = false;
  Time time_left = Time::max();  // As of the last Dispatch.
  std::optional<Time> idle_since;

  uint32_t used_cpu = 0;  // Above its offer while it has jobs ahead.
  int64_t used_memory_bytes = 0;
  std::set<std::string> used_gpus;
  std::set<db::JobIndex> jobs;

  const char* StateText() const {
    return !connected ? "away" : draining ? "draining" : set_aside ? "set aside" : "active";
  }
  bool TakesJobs() const { return connected && !draining && !resting_until; }
};

class Cluster {
 public:
  const std::map<WorkerId, Worker>& workers() const { return workers_; }
  Worker& worker(WorkerId id) { return workers_.at(id); }
  Worker* Find(WorkerId id);

  // The worker of that instance, which is added if it is new.
  WorkerId Admit(const std::string& instance, const std::string& name);
  void Remove(WorkerId id);

  void Occupy(WorkerId id, db::JobIndex job, const spec::Settings& needs,
              const std::vector<std::string>& gpus);
  void Vacate(WorkerId id, db::JobIndex job, const spec::Settings& needs,
              const std::vector<std::string>& gpus);

  // The worker's GPUs that suit `needs` and have no owner, on it or on another worker of the same
  // machine, smallest first.
  std::vector<std::string> FreeGpus(const Worker& worker, const spec::Settings& needs) const;

  // Whether the worker could hold one node of the job if it were empty, and for long enough.
  static bool CouldFit(const Worker& worker, const spec::Settings& needs);
  // Whether enough workers, leaving out `except` and those that are on their way out, could.
  bool CouldFit(const spec::Settings& needs, WorkerId except = 0) const;
  // Why not, in a sentence.
  std::string ExplainMisfit(const spec::Settings& needs) const;

  // To be called when a worker's offer has become known.
  void RecountSharedGpus();

 private:
  std::map<WorkerId, Worker> workers_;
  std::map<std::string, WorkerId> by_instance_;
  std::set<std::string> names_;
  std::multiset<std::string> used_uuids_;
  WorkerId last_id_ = 0;
};

}  // namespace cairn::core

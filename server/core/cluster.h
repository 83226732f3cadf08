// The workers, and what of each is in use. Ten thousand of them renew their leases all the time, so
// what the scheduler asks at every turn is kept in indexes, and workers change only through here.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "server/core/cards.h"
#include "server/core/worker.h"

namespace cairn::core {

// A worker that takes jobs and has a free cpu. The order puts the fullest first.
struct Room {
  int64_t gpu_share;
  int64_t cpu;
  WorkerId id;

  auto operator<=>(const Room&) const = default;
};

class Cluster {
 public:
  struct Totals {
    int64_t cpu = 0;
    int64_t gpu_share = 0;
    int64_t free_cpu = 0;  // Of the workers that take jobs.
  };

  const std::map<WorkerId, Worker>& workers() const { return workers_; }
  const Worker& worker(WorkerId id) const { return *by_id_.at(id); }
  const Worker* Find(WorkerId id) const;
  const absl::btree_set<Room>& rooms() const { return rooms_; }
  const Totals& totals() const { return totals_; }
  const Cards& cards() const { return cards_; }
  // Rises whenever something changes that placement depends on, other than the time.
  uint64_t version() const { return version_; }

  Time now() const { return now_; }
  void set_now(Time now) { now_ = now; }

  // The worker of that instance, which is added if it is new.
  WorkerId Admit(const std::string& instance, const std::string& name);
  void Remove(WorkerId id);
  // Keeps the indexes right around `edit`. That may change any field which has no method of its own
  // below.
  void Edit(WorkerId id, absl::FunctionRef<void(Worker&)> edit);
  void Renew(WorkerId id, Time lease_end);
  void SetStaged(WorkerId id, std::set<uint64_t> fingerprints);

  void Occupy(WorkerId id, db::JobIndex job, const spec::Settings& needs,
              const std::vector<std::string>& gpus);
  void Vacate(WorkerId id, db::JobIndex job, const spec::Settings& needs,
              const std::vector<std::string>& gpus);
  // These two record how an attempt ended on some of the worker's cards.
  void NoteGpuFault(WorkerId id, const std::vector<std::string>& gpus, Time started);
  void NoteGpuSuccess(WorkerId id, const std::vector<std::string>& gpus);

  // The earliest Worker::NextDeadline, and the workers for which that has come.
  std::optional<Time> NextDeadline() const;
  std::vector<WorkerId> Due() const;
  // The workers with an idle limit that have changed since the last call, each with all the others
  // of its allocation.
  std::vector<std::vector<WorkerId>> TakeChangedAllocations();

  bool IsStagedAnywhere(uint64_t fingerprint) const { return stagings_.contains(fingerprint); }
  Time TimeLeft(const Worker& worker) const;
  // Whether the card is available and large enough.
  bool Suits(const Gpu& gpu, const spec::Settings& needs) const;

  // Whether the worker could hold one node of the job if it were empty, and for long enough.
  bool CouldFit(const Worker& worker, const spec::Settings& needs) const;
  // Whether enough workers, leaving out `except` and those that are on their way out, could.
  bool CouldFit(const spec::Settings& needs, WorkerId except = 0) const;
  // The same two questions, supposing that all cards were available.
  bool CouldEverFit(const Worker& worker, const spec::Settings& needs) const;
  bool CouldEverFit(const spec::Settings& needs) const;
  // Why they could not, in a sentence.
  std::string ExplainMisfit(const spec::Settings& needs) const;

 private:
  void Index(WorkerId id, const Worker& worker, int sign);
  bool HasEnough(uint32_t count, absl::FunctionRef<bool(WorkerId, const Worker&)> fits) const;
  std::string Lack(const Worker& worker, const spec::Settings& needs) const;

  std::map<WorkerId, Worker> workers_;
  absl::flat_hash_map<WorkerId, Worker*> by_id_;
  std::map<std::string, WorkerId> by_instance_;
  std::set<std::string> names_;
  WorkerId last_id_ = 0;
  Time now_{};

  absl::btree_set<Room> rooms_;
  absl::btree_set<std::pair<Time, WorkerId>> deadlines_;
  Totals totals_;
  Cards cards_;
  absl::flat_hash_map<uint64_t, uint32_t> stagings_;  // How many workers have staged each file.
  std::map<std::string, std::set<WorkerId>> allocations_;
  std::set<std::string> changed_allocations_;
  uint64_t version_ = 0;
};

}  // namespace cairn::core

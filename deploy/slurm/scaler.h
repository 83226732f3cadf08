// Keeps Slurm's queue in step with the server's waiting work. All that matters is read afresh from
// both in each round; what it remembers only makes it patient, and keeps it from repeating itself.
#pragma once

#include <chrono>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "deploy/slurm/batch_script.h"
#include "deploy/slurm/commands.h"
#include "deploy/slurm/sizing.h"

namespace cairn::slurm {

// The workspace must exist.
absl::StatusOr<Origin> OriginOf(const Workspace& workspace);

class Scaler {
 public:
  using Clock = std::chrono::steady_clock;

  // One moment. List the queue first: a worker that joins in between then counts once, not never.
  struct View {
    std::vector<site::Pool> pools;
    std::vector<QueueEntry> queue;
    v1::GetDemandResponse server;
    Clock::time_point now;
  };

  Scaler(Origin origin, const Commands& commands, Clock::duration interval)
      : origin_(std::move(origin)), commands_(commands), interval_(interval) {}

  // Submits and cancels, and logs what it does. Fails only if sbatch is missing.
  absl::Status Round(const View& view);

  // The requests that a round would make, and the reasons for those it could not.
  Sizing Foresee(const View& view);

 private:
  struct Allocation;
  struct Memory {
    std::optional<Clock::time_point> unwanted_since;
    std::optional<Clock::time_point> short_of_workers_since;
    bool was_whole = false;
    std::string reason;
  };
  struct Setback {
    int count = 0;
    Clock::time_point until;
  };

  std::vector<Allocation> Survey(const View& view) const;
  Sizing Decide(const View& view, std::vector<Allocation>& allocations) const;
  void NoteEndings(const View& view);
  void Tend(const View& view, const Allocation& allocation);
  void CheckWorkers(const View& view, const Allocation& allocation);
  void BackOff(const Shape& shape, Clock::time_point now, const std::string& why);

  const Origin origin_;
  const Commands& commands_;
  const Clock::duration interval_;
  std::map<std::string, Memory> known_;  // By id, until it has ended.
  std::map<Shape, Setback> setbacks_;
  std::set<std::string> said_impossible_;
};

}  // namespace cairn::slurm

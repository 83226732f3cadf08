// One worker as the scheduler knows it: what it offers, and what of that is in use.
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

// Shares of GPUs are counted in thousandths of a card.
inline constexpr int64_t kWholeGpu = spec::Settings::kWholeGpu;

// As v1::Gpu, which explains the fields.
struct Gpu {
  std::string id;
  std::string uuid;  // This and the rest may be unknown.
  std::string model;
  int64_t memory_bytes = 0;
  bool exclusive = false;
  std::string unavailable;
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
  bool embedded = false;         // It lives in the server's own process.
  uint64_t connection = 0;       // Rises each time that it dials.
  std::string allocation;        // The job of the cluster manager that it runs in, if any.
  std::optional<Time> deadline;  // When it will stop its jobs.
  Time span{};                   // The whole time from its start to its deadline.
  Time idle_limit{};             // It leaves after so long without a job. 0 means never.

  // Whoever started it on demand can start a larger one.
  bool IsOnDemand() const { return !allocation.empty() && idle_limit > Time{}; }
  // Null if it has no such card.
  const Gpu* FindGpu(const std::string& id) const;
};

struct Worker {
  // After a restart of the server, only its names are known until it dials again.
  WorkerOffer offer;
  bool connected = false;
  bool draining = false;
  Time lease_end{};
  std::optional<Time> resting_until;  // Until then it gets no job.
  // How many jobs in a row would not start here, but did start on another worker.
  uint32_t strikes = 0;
  bool set_aside = false;  // It rests because it has too many strikes.
  std::optional<Time> idle_since;
  std::set<uint64_t> staged;  // The fingerprints of what its machine has on its own disk.

  uint32_t used_cpu = 0;  // It exceeds the offer while jobs that were sent ahead wait there.
  int64_t used_memory_bytes = 0;
  std::map<std::string, int64_t> used_gpus;  // The share that jobs hold, by the card's id.
  std::set<db::JobIndex> jobs;

  const char* StateText() const {
    return !connected ? "away" : draining ? "draining" : set_aside ? "set aside" : "active";
  }
  bool TakesJobs() const { return connected && !draining && !resting_until; }
  int64_t FreeCpu() const { return int64_t{offer.cpu} - used_cpu; }
  // Summed over its cards.
  int64_t UsedGpuShare() const;
  int64_t FreeGpuShare() const { return std::ssize(offer.gpus) * kWholeGpu - UsedGpuShare(); }
  // When its lease ends, its rest ends or it reaches its idle limit, whichever comes first.
  Time NextDeadline() const;
};

}  // namespace cairn::core

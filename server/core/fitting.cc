// Whether a job fits the workers at all, and what to tell the user if it does not.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/units.h"
#include "server/core/cluster.h"

namespace cairn::core {
namespace {

// A process sees only one MIG slice, and NCCL does not work between slices.
bool IsSliceInTheWay(const Gpu& gpu, const spec::Settings& needs) {
  return (needs.gpu > 1 || needs.nodes > 1) && gpu.uuid.starts_with("MIG-");
}

bool IsLargeEnough(const Gpu& gpu, const spec::Settings& needs) {
  return spec::GpuHasMemory(gpu.memory_bytes, needs.gpu_memory_bytes) &&
         !IsSliceInTheWay(gpu, needs);
}

size_t CountLargeEnough(const Worker& worker, const spec::Settings& needs) {
  return std::ranges::count_if(worker.offer.gpus,
                               [&](const Gpu& gpu) { return IsLargeEnough(gpu, needs); });
}

bool HasLabel(const Worker& worker, const std::string& label) {
  return std::ranges::count(worker.offer.labels, label) > 0;
}

bool HasTimeFor(const Worker& worker, Time left, const spec::Settings& needs) {
  if (needs.time_ms > 0 && Time(needs.time_ms) <= left) return true;
  // In the last twentieth of its time, a worker would only start a job to stop it again.
  return left >= std::max(Time(needs.LeastTimeMs()), worker.offer.span / 20);
}

}  // namespace

Time Cluster::TimeLeft(const Worker& worker) const {
  return worker.offer.deadline ? std::max(*worker.offer.deadline - now_, Time{}) : Time::max();
}

bool Cluster::Suits(const Gpu& gpu, const spec::Settings& needs) const {
  return IsLargeEnough(gpu, needs) && cards_.IsAvailable(gpu, now_);
}

bool Cluster::CouldEverFit(const Worker& worker, const spec::Settings& needs) const {
  return worker.offer.cpu >= needs.cpu && worker.offer.memory_bytes >= needs.memory_bytes &&
         HasTimeFor(worker, TimeLeft(worker), needs) &&
         (needs.gpu == 0 || CountLargeEnough(worker, needs) >= needs.gpu) &&
         std::ranges::all_of(needs.labels,
                             [&](const std::string& label) { return HasLabel(worker, label); });
}

bool Cluster::CouldFit(const Worker& worker, const spec::Settings& needs) const {
  const auto suits = [&](const Gpu& gpu) { return Suits(gpu, needs); };
  return CouldEverFit(worker, needs) &&
         (needs.gpu == 0 || std::ranges::count_if(worker.offer.gpus, suits) >= needs.gpu);
}

bool Cluster::HasEnough(uint32_t count,
                        absl::FunctionRef<bool(WorkerId, const Worker&)> fits) const {
  uint32_t found = 0;
  for (const auto& [id, worker] : workers_) {
    if (!worker.draining && !worker.set_aside && fits(id, worker) && ++found == count) return true;
  }
  return false;
}

bool Cluster::CouldFit(const spec::Settings& needs, WorkerId except) const {
  return HasEnough(needs.nodes, [&](WorkerId id, const Worker& worker) {
    return id != except && CouldFit(worker, needs);
  });
}

bool Cluster::CouldEverFit(const spec::Settings& needs) const {
  return HasEnough(needs.nodes,
                   [&](WorkerId, const Worker& worker) { return CouldEverFit(worker, needs); });
}

// The first thing that keeps a job off this worker even when it is empty.
std::string Cluster::Lack(const Worker& worker, const spec::Settings& needs) const {
  const WorkerOffer& offer = worker.offer;
  if (CouldEverFit(worker, needs)) {
    const auto gpu = std::ranges::find_if(offer.gpus, [&](const Gpu& card) {
      return IsLargeEnough(card, needs) && !Suits(card, needs);
    });
    return absl::StrCat("has a GPU (", gpu->id, ") that ", cards_.WhyUnavailable(*gpu, now_));
  }
  for (const std::string& label : needs.labels) {
    if (!HasLabel(worker, label)) return absl::StrCat("lacks the label ", label);
  }
  if (offer.gpus.size() < needs.gpu) {
    return offer.gpus.empty() ? "has no GPU" : absl::StrCat("has ", offer.gpus.size(), " GPU");
  }
  const auto is_usable = [&](const Gpu& gpu) { return !IsSliceInTheWay(gpu, needs); };
  if (std::ranges::count_if(offer.gpus, is_usable) < needs.gpu) {
    return "has MIG slices, which serve only jobs of one GPU on one node";
  }
  if (const size_t suitable = CountLargeEnough(worker, needs); suitable < needs.gpu) {
    return absl::StrCat("has ", suitable, " GPU known to have that much memory");
  }
  if (offer.cpu < needs.cpu) return absl::StrCat("has ", offer.cpu, " cpu (see --cpus)");
  if (offer.memory_bytes < needs.memory_bytes) {
    return absl::StrCat("has ", FormatBytes(offer.memory_bytes), " of memory");
  }
  const std::chrono::duration<double> left = TimeLeft(worker);
  return absl::StrCat("has only ", FormatSeconds(left.count()), " left",
                      needs.LeastTimeMs() > 0 && needs.min_time_ms == 0
                          ? " (give needs.min_time if the job saves its state as it goes)"
                          : "");
}

std::string Cluster::ExplainMisfit(const spec::Settings& needs) const {
  constexpr size_t kMostShown = 3;
  if (workers_.empty()) {
    return "no worker is connected; start one with `cairn worker`, or many with `cairn scale "
           "slurm`";
  }
  // If it only waits for cards, the workers that could never take it are beside the point.
  const bool only_waits = CouldEverFit(needs);
  std::vector<std::string> lacks;
  uint32_t fitting = 0;
  for (const auto& [id, worker] : workers_) {
    const std::string& name = worker.offer.name;
    if (only_waits && !CouldEverFit(worker, needs)) continue;
    if (worker.draining || worker.set_aside || !worker.connected) {
      lacks.push_back(absl::StrCat(name, worker.draining    ? " is draining"
                                         : worker.set_aside ? " is set aside"
                                                            : " is away"));
    } else if (CouldFit(worker, needs)) {
      ++fitting;
    } else {
      lacks.push_back(absl::StrCat(name, " ", Lack(worker, needs)));
    }
  }
  if (lacks.size() > kMostShown) {
    lacks[kMostShown] = absl::StrCat("and ", lacks.size() - kMostShown, " more fall short");
    lacks.resize(kMostShown + 1);
  }
  if (fitting > 0) {
    lacks.insert(lacks.begin(), absl::StrCat("only ", fitting, " of the workers can take a node"));
  }
  return absl::StrCat(only_waits ? "no worker can take this now" : "no worker could ever fit this",
                      ": it needs ", spec::DescribeResources(needs), ", but ",
                      absl::StrJoin(lacks, ", "));
}

}  // namespace cairn::core

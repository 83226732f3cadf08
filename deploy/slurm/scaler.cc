#include "deploy/slurm/scaler.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "base/status.h"
#include "base/units.h"
#include "proto/spec/job/settings.h"

namespace cairn::slurm {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr auto kLongestBackOff = 30min;
constexpr std::array kOrdinaryReasons = {"None", "Priority", "Resources", "BeginTime"};

std::vector<std::string> ClustersOf(const site::Pool& pool) {
  return pool.clusters.empty() ? std::vector<std::string>{""} : pool.clusters;
}

// Why a worker has fewer than `wanted` cards that take jobs; empty if it has them.
std::string WhyGpusAreUnavailable(const v1::WorkerSummary& worker, uint32_t wanted) {
  std::string why;
  uint32_t usable = 0;
  for (const v1::Gpu& gpu : worker.resources().gpus()) {
    if (gpu.unavailable().empty()) {
      ++usable;
    } else if (why.empty()) {
      why = absl::StrCat("GPU ", gpu.id(), " of worker ", worker.name(), " ", gpu.unavailable());
    }
  }
  return usable < wanted ? why : "";
}

// What a worker lacks of what its pool was said to have; empty if nothing.
std::string Shortfall(const v1::WorkerSummary& worker, const Shape& shape, const site::Pool& pool) {
  const auto& gpus = worker.resources().gpus();
  if (std::cmp_less(gpus.size(), shape.gpu)) {
    return absl::StrCat("found ", gpus.size(), " of its ", shape.gpu,
                        " GPU; see that it gets CUDA_VISIBLE_DEVICES and the driver's libraries");
  }
  for (const v1::Gpu& gpu : gpus) {
    if (spec::GpuHasMemory(static_cast<int64_t>(gpu.memory_bytes()), pool.gpu_memory_bytes))
      continue;
    return absl::StrCat("has a GPU with ", gpu.memory_bytes() >> 20,
                        "M; lower the pool's gpu_mem to that");
  }
  return "";
}

}  // namespace

struct Scaler::Allocation {
  const QueueEntry* entry;
  Shape shape;
  std::vector<const v1::WorkerSummary*> workers;
  bool coming = false;  // Some of its workers have yet to join.
  bool wanted = false;

  bool is_queued() const { return entry->is_queued(); }
};

std::set<std::string> Scaler::Clusters(const std::vector<site::Pool>& pools) const {
  std::set<std::string> clusters;
  for (const site::Pool& pool : pools) {
    for (const std::string& cluster : ClustersOf(pool)) clusters.insert(cluster);
  }
  for (const auto& [id, history] : known_) clusters.insert(ClusterOf(id));
  return clusters;
}

std::vector<Scaler::Allocation> Scaler::Survey(const View& view) const {
  std::vector<Allocation> allocations;
  for (const QueueEntry& entry : view.queue) {
    const std::optional<Shape> shape = Shape::FromName(entry.name);
    if (!shape || entry.has_ended()) continue;
    Allocation& allocation = allocations.emplace_back(&entry, *shape);
    for (const v1::WorkerSummary& worker : view.server.workers()) {
      if (worker.allocation() == entry.id) allocation.workers.push_back(&worker);
    }
    // One that has lost only some of its workers will not get them back.
    const auto history = known_.find(entry.id);
    const bool was_whole = history != known_.end() && history->second.was_whole;
    allocation.coming = entry.state != "COMPLETING" && allocation.workers.size() < shape->nodes &&
                        (allocation.workers.empty() || !was_whole);
  }
  std::ranges::stable_sort(allocations, {}, &Allocation::is_queued);
  return allocations;
}

Sizing Scaler::Decide(const View& view, std::vector<Allocation>& allocations) const {
  std::vector<Shape> coming;
  std::map<std::string, uint32_t> queued;
  std::map<std::string, uint32_t> all;
  for (const Allocation& allocation : allocations) {
    if (allocation.coming) coming.push_back(allocation.shape);
    queued[allocation.shape.pool] += allocation.is_queued() ? 1 : 0;
    ++all[allocation.shape.pool];
  }
  Sizing sizing = Size(view.pools, view.server.demands(), coming);
  for (size_t next = 0; Allocation& allocation : allocations) {
    allocation.wanted = allocation.coming && sizing.wanted[next++];
  }
  const auto is_held_back = [&](const Shape& shape) {
    const auto setback = setbacks_.find(shape);
    return setback != setbacks_.end() && view.now < setback->second.until;
  };
  for (Request& request : std::exchange(sizing.requests, {})) {
    const site::Pool& pool = *FindPool(view.pools, request.shape.pool);
    if (request.smaller && is_held_back(request.shape)) request.shape = *request.smaller;
    const auto is_silent = [&](const std::string& name) {
      return view.silent_clusters.contains(name);
    };
    if (std::ranges::any_of(ClustersOf(pool), is_silent) || queued[pool.name] >= pool.max_queued ||
        all[pool.name] >= pool.max_allocations || is_held_back(request.shape)) {
      continue;
    }
    ++queued[pool.name];
    ++all[pool.name];
    sizing.requests.push_back(std::move(request));
  }
  return sizing;
}

Sizing Scaler::Foresee(const View& view) {
  std::vector<Allocation> allocations = Survey(view);
  return Decide(view, allocations);
}

absl::Status Scaler::Round(const View& view) {
  NoteEndings(view);
  std::vector<Allocation> allocations = Survey(view);
  for (const Allocation& allocation : allocations) CheckWorkers(view, allocation);
  const Sizing sizing = Decide(view, allocations);
  for (const Allocation& allocation : allocations) Tend(view, allocation);
  for (const std::string& why : sizing.impossible) {
    if (!said_impossible_.contains(why)) spdlog::warn("{}", why);
  }
  said_impossible_ = {sizing.impossible.begin(), sizing.impossible.end()};

  for (const auto& [shape, example, smaller] : sizing.requests) {
    const site::Pool& pool = *FindPool(view.pools, shape.pool);
    Batch batch = WorkersBatch(origin_, pool, shape);
    if (const auto more = cpus_for_memory_.find(shape); more != cpus_for_memory_.end()) {
      batch.cpu = more->second;
    }
    const absl::StatusOr<std::string> id = submitter_.Submit(pool, batch);
    if (absl::IsNotFound(id.status())) return id.status();
    if (!id.ok()) {
      // Slurm may have taken it nonetheless, which the next look at the queue shows.
      BackOff(shape, Clock::now(),
              absl::StrCat("could not get ", shape.Describe(), " for ", example, ": ",
                           id.status().message()));
      break;
    }
    known_[*id];
    spdlog::info("asked for allocation {}: {}, for {}", *id, shape.Describe(), example);
  }
  return absl::OkStatus();
}

void Scaler::NoteEndings(const View& view) {
  std::map<std::string, History> alive;
  for (const QueueEntry& entry : view.queue) {
    const std::optional<Shape> shape = Shape::FromName(entry.name);
    auto history = known_.extract(entry.id);
    if (!shape) continue;
    if (!entry.has_ended()) {
      if (!history) spdlog::info("found allocation {}: {}", entry.id, shape->Describe());
      alive[entry.id] = history ? std::move(history.mapped()) : History();
    } else if (history && history.mapped().was_whole && entry.state == "OUT_OF_MEMORY") {
      // Slurm says so of an allocation in which the kernel has killed any one process.
      spdlog::info("allocation {} ended; a job in it had run out of memory", entry.id);
    } else if (history && entry.has_failed()) {
      BackOff(*shape, view.now,
              absl::StrCat("allocation ", entry.id, " ended as ", entry.state, "; ",
                           LastWords(origin_.log(entry.id))));
    } else if (history) {
      spdlog::info("allocation {} ended as {}", entry.id, entry.state);
    }
  }
  for (auto& [id, history] : known_) {
    if (view.silent_clusters.contains(ClusterOf(id))) {
      alive[id] = std::move(history);
    } else {
      spdlog::info("Slurm no longer knows allocation {}", id);
    }
  }
  known_ = std::move(alive);
}

// Returns whether the allocation is worth keeping. Without its cards it would be paid for while
// it ran only jobs that need none.
bool Scaler::CheckGpus(const View& view, const Allocation& allocation) {
  History& history = known_[allocation.entry->id];
  if (history.is_given_up) return false;
  std::string why;
  bool uses_gpus = false;
  for (const v1::WorkerSummary* worker : allocation.workers) {
    if (why.empty()) why = WhyGpusAreUnavailable(*worker, allocation.shape.gpu);
    uses_gpus = uses_gpus || !worker->used_gpus().empty();
  }
  const bool has_its_gpus = why.empty() || uses_gpus;
  // A card may look busy for a moment after a job, so one that was good gets another round.
  if (std::exchange(history.had_its_gpus, has_its_gpus) || has_its_gpus) return true;
  history.is_given_up = true;
  for (const v1::WorkerSummary* worker : allocation.workers) {
    if (!drain_(worker->name()).ok()) history.is_given_up = false;
  }
  BackOff(allocation.shape, view.now,
          absl::StrCat("giving allocation ", allocation.entry->id, " back, as ", why,
                       "; if that node keeps coming, add --exclude=NODE to the pool's sbatch"));
  return false;
}

// For a job that lacks memory in an allocation that was meant for it. Returns whether the next one
// will be larger.
bool Scaler::AskForMoreCpus(const site::Pool& pool, const Allocation& allocation,
                            const v1::Demand& demand) {
  const Shape& shape = allocation.shape;
  const uint64_t granted = allocation.workers[0]->resources().memory_bytes();
  if (granted >= demand.needs().memory_bytes() || cpus_for_memory_.contains(shape) ||
      submitter_.MemoryOptionFor(pool, shape.gpu) != site::MemoryOption::kNone) {
    return false;
  }
  const int64_t per_cpu = std::max<int64_t>(static_cast<int64_t>(granted >> 20) / shape.cpu, 1);
  int64_t cpus = (shape.mebibytes + per_cpu - 1) / per_cpu;
  if (pool.cpu > 0) cpus = std::min<int64_t>(cpus, pool.cpu);
  if (cpus <= shape.cpu) return false;
  cpus_for_memory_[shape] = cpus;
  spdlog::info("memory comes with cpus in pool {}, at {}M each; asking for {} to get {} its {}",
               pool.name, per_cpu, cpus, demand.example(), FormatBytes(shape.mebibytes << 20));
  return true;
}

// Backs off if an allocation's workers lack what it was asked for. Otherwise the jobs would still
// wait, and the same allocation be asked for without end.
void Scaler::CheckWorkers(const View& view, const Allocation& allocation) {
  const site::Pool* pool = FindPool(view.pools, allocation.shape.pool);
  if (pool == nullptr || allocation.workers.size() < allocation.shape.nodes) return;
  const bool is_new = !std::exchange(known_[allocation.entry->id].was_whole, true);
  if (!CheckGpus(view, allocation) || !is_new) return;
  for (const v1::WorkerSummary* worker : allocation.workers) {
    const std::string shortfall = Shortfall(*worker, allocation.shape, *pool);
    if (shortfall.empty()) continue;
    return BackOff(allocation.shape, view.now, "worker " + worker->name() + " " + shortfall);
  }
  const auto is_idle = [](const v1::WorkerSummary* worker) {
    return worker->state() == "active" && worker->jobs().empty();
  };
  for (const v1::Demand& demand : view.server.demands()) {
    if (demand.misfit().empty() || !IsFor(*pool, allocation.shape, demand)) continue;
    if (AskForMoreCpus(*pool, allocation, demand)) return;
    if (!std::ranges::all_of(allocation.workers, is_idle)) continue;
    return BackOff(allocation.shape, view.now,
                   absl::StrCat("allocation ", allocation.entry->id, " is of no use to ",
                                demand.example(), ": ", demand.misfit()));
  }
  setbacks_.erase(allocation.shape);
}

void Scaler::Tend(const View& view, const Allocation& allocation) {
  const QueueEntry& entry = *allocation.entry;
  History& history = known_[entry.id];
  const site::Pool* found = FindPool(view.pools, allocation.shape.pool);
  const site::Pool pool = found == nullptr ? site::Pool() : *found;
  const auto has_lasted = [&](bool holds, std::optional<Clock::time_point>& since, double seconds) {
    since = holds ? std::optional(since.value_or(view.now)) : std::nullopt;
    return holds && view.now - *since >= Seconds(seconds);
  };
  if (allocation.is_queued() && std::exchange(history.reason, entry.reason) != entry.reason &&
      std::ranges::count(kOrdinaryReasons, entry.reason) == 0) {
    spdlog::warn("allocation {} waits; Slurm's reason is {}", entry.id, entry.reason);
  }
  // An unwanted allocation is not withdrawn at once, since a place in the queue is worth keeping
  // between one job and the next.
  const bool surplus = has_lasted(allocation.is_queued() && !allocation.wanted,
                                  history.unwanted_since, pool.idle_seconds);
  // Workers that have been there may be running jobs, cut off from the server for now.
  const bool stuck = has_lasted(entry.state == "RUNNING" && allocation.coming && !history.was_whole,
                                history.short_of_workers_since, pool.startup_seconds) &&
                     std::ranges::all_of(allocation.workers,
                                         [](const auto* worker) { return worker->jobs().empty(); });
  if (!surplus && !stuck) return;
  if (const absl::Status cancelled = commands_.Cancel(entry.id, /*only_if_pending=*/surplus);
      !cancelled.ok()) {
    spdlog::warn("could not cancel allocation {}: {}", entry.id, cancelled.message());
  } else if (surplus) {
    spdlog::info("withdrew allocation {}, for which no work is left", entry.id);
  } else {
    BackOff(allocation.shape, view.now,
            absl::StrCat("cancelled allocation ", entry.id, ", whose workers did not join in ",
                         FormatSeconds(pool.startup_seconds), " (startup); ",
                         LastWords(origin_.log(entry.id))));
  }
}

void Scaler::BackOff(const Shape& shape, Clock::time_point now, const std::string& why) {
  Setback& setback = setbacks_[shape];
  // Allocations that were asked for together fail together, and count once.
  if (now >= setback.until) {
    setback.count = std::min(setback.count + 1, 16);
    setback.until =
        now + std::min<Clock::duration>(interval_ * (int64_t{2} << setback.count), kLongestBackOff);
  }
  spdlog::error("{}; waiting {} before asking for such again", why,
                FormatSeconds(Seconds(setback.until - now).count()));
}

}  // namespace cairn::slurm

#include "server/core/cluster.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/units.h"

namespace cairn::core {
namespace {

size_t SuitableGpus(const Worker& worker, const spec::Settings& needs) {
  return std::ranges::count_if(worker.offer.gpus, [&](const Gpu& gpu) {
    return gpu.memory_bytes >= needs.gpu_memory_bytes;
  });
}

const std::string& UuidOf(const Worker& worker, const std::string& gpu) {
  static const std::string& unknown = *new std::string;
  const auto found = std::ranges::find(worker.offer.gpus, gpu, &Gpu::id);
  return found == worker.offer.gpus.end() ? unknown : found->uuid;
}

bool HasLabel(const Worker& worker, const std::string& label) {
  return std::ranges::count(worker.offer.labels, label) > 0;
}

double InSeconds(Time time) { return std::chrono::duration<double>(time).count(); }

bool HasTimeFor(const Worker& worker, const spec::Settings& needs) {
  if (needs.time_ms > 0 && Time(needs.time_ms) <= worker.time_left) return true;
  // Its last moments would go into starting a job that is then stopped.
  return worker.time_left >= std::max(Time(needs.LeastTimeMs()), worker.offer.span / 20);
}

// The first thing that keeps a job off this worker even when it is empty.
std::string Lack(const Worker& worker, const spec::Settings& needs) {
  const WorkerOffer& offer = worker.offer;
  for (const std::string& label : needs.labels) {
    if (!HasLabel(worker, label)) return absl::StrCat("lacks the label ", label);
  }
  if (offer.gpus.size() < needs.gpu) {
    return offer.gpus.empty() ? "has no GPU" : absl::StrCat("has ", offer.gpus.size(), " GPU");
  }
  if (const size_t suitable = SuitableGpus(worker, needs); suitable < needs.gpu) {
    return absl::StrCat("has ", suitable, " GPU known to have that much memory");
  }
  if (offer.cpu < needs.cpu) return absl::StrCat("has ", offer.cpu, " cpu (see --cpus)");
  if (offer.memory_bytes < needs.memory_bytes) {
    return absl::StrCat("has ", FormatBytes(offer.memory_bytes), " of memory");
  }
  return absl::StrCat("has only ", FormatSeconds(InSeconds(worker.time_left)), " left",
                      needs.LeastTimeMs() > 0 && needs.min_time_ms == 0
                          ? " (give needs.min_time if the job saves its state as it goes)"
                          : "");
}

}  // namespace

Worker* Cluster::Find(WorkerId id) {
  const auto found = workers_.find(id);
  return found == workers_.end() ? nullptr : &found->second;
}

WorkerId Cluster::Admit(const std::string& instance, const std::string& name) {
  const auto [entry, is_new] = by_instance_.try_emplace(instance, last_id_ + 1);
  if (!is_new) return entry->second;
  std::string unique = name;
  for (int suffix = 2; !names_.insert(unique).second; ++suffix) {
    unique = absl::StrCat(name, "-", suffix);
  }
  workers_[++last_id_].offer = {.instance = instance, .name = std::move(unique)};
  return last_id_;
}

void Cluster::Remove(WorkerId id) {
  const WorkerOffer& offer = workers_.at(id).offer;
  names_.erase(offer.name);
  by_instance_.erase(offer.instance);
  workers_.erase(id);
}

void Cluster::Occupy(WorkerId id, db::JobIndex job, const spec::Settings& needs,
                     const std::vector<std::string>& gpus) {
  Worker& worker = workers_.at(id);
  worker.jobs.insert(job);
  worker.used_cpu += needs.cpu;
  worker.used_memory_bytes += needs.memory_bytes;
  for (const std::string& gpu : gpus) {
    worker.used_gpus.insert(gpu);
    used_uuids_.insert(UuidOf(worker, gpu));
  }
}

void Cluster::Vacate(WorkerId id, db::JobIndex job, const spec::Settings& needs,
                     const std::vector<std::string>& gpus) {
  Worker& worker = workers_.at(id);
  worker.jobs.erase(job);
  worker.used_cpu -= needs.cpu;
  worker.used_memory_bytes -= needs.memory_bytes;
  for (const std::string& gpu : gpus) {
    worker.used_gpus.erase(gpu);
    used_uuids_.erase(used_uuids_.find(UuidOf(worker, gpu)));
  }
}

void Cluster::RecountSharedGpus() {
  used_uuids_.clear();
  for (const auto& [id, worker] : workers_) {
    for (const std::string& gpu : worker.used_gpus) used_uuids_.insert(UuidOf(worker, gpu));
  }
}

std::vector<std::string> Cluster::FreeGpus(const Worker& worker,
                                           const spec::Settings& needs) const {
  std::vector<const Gpu*> free;
  for (const Gpu& gpu : worker.offer.gpus) {
    if (gpu.memory_bytes >= needs.gpu_memory_bytes && !worker.used_gpus.contains(gpu.id) &&
        (gpu.uuid.empty() || !used_uuids_.contains(gpu.uuid))) {
      free.push_back(&gpu);
    }
  }
  std::ranges::stable_sort(free, {}, &Gpu::memory_bytes);
  std::vector<std::string> ids;
  ids.reserve(free.size());
  for (const Gpu* gpu : free) ids.push_back(gpu->id);
  return ids;
}

bool Cluster::CouldFit(const Worker& worker, const spec::Settings& needs) {
  return worker.offer.cpu >= needs.cpu && worker.offer.memory_bytes >= needs.memory_bytes &&
         HasTimeFor(worker, needs) &&
         (needs.gpu == 0 || SuitableGpus(worker, needs) >= needs.gpu) &&
         std::ranges::all_of(needs.labels,
                             [&](const std::string& label) { return HasLabel(worker, label); });
}

bool Cluster::CouldFit(const spec::Settings& needs, WorkerId except) const {
  uint32_t found = 0;
  for (const auto& [id, worker] : workers_) {
    if (id == except || worker.draining || worker.set_aside || !CouldFit(worker, needs)) continue;
    if (++found == needs.nodes) return true;
  }
  return false;
}

std::string Cluster::ExplainMisfit(const spec::Settings& needs) const {
  constexpr size_t kMostShown = 3;
  std::vector<std::string> lacks;
  uint32_t fitting = 0;
  for (const auto& [id, worker] : workers_) {
    const std::string& name = worker.offer.name;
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
  if (workers_.empty())
    return "no worker is connected; start one with `cairn worker`, or many with `cairn scale "
           "slurm`";
  if (lacks.size() > kMostShown) {
    lacks[kMostShown] = absl::StrCat("and ", lacks.size() - kMostShown, " more fall short");
    lacks.resize(kMostShown + 1);
  }
  if (fitting > 0) {
    lacks.insert(lacks.begin(), absl::StrCat("only ", fitting, " of the workers can take a node"));
  }
  return absl::StrCat("no worker could ever fit this: it needs ", spec::DescribeResources(needs),
                      ", but ", absl::StrJoin(lacks, ", "));
}

}  // namespace cairn::core

#include "server/core/placement.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace cairn::core {
namespace {

// How many jobs a worker may hold for each that it can run. Enough to last through a slow commit.
constexpr uint32_t kDepthAhead = 24;

int64_t FreeCpu(const Worker& worker) { return int64_t{worker.offer.cpu} - worker.used_cpu; }

int64_t FreeGpuCount(const Worker& worker) {
  return std::ssize(worker.offer.gpus) - std::ssize(worker.used_gpus);
}

// The workers of a gang's allocation join one by one, and the first must not be given away.
bool MayAwaitPeers(const Worker& worker, const Settings& needs) {
  constexpr Time kJoiningTime = std::chrono::seconds(30);
  return needs.nodes > 1 && worker.offer.IsOnDemand() && worker.offer.deadline &&
         worker.offer.span - worker.time_left < kJoiningTime && worker.TakesJobs() &&
         FreeCpu(worker) >= needs.cpu && Cluster::CouldFit(worker, needs);
}

}  // namespace

void Placer::Update(JobIndex job, WorkerId avoided) {
  queue_of_.resize(graph_.job_count());
  const Job& node = graph_.job(job);
  std::optional<Key> key;
  if (node.state == State::kReady && node.patron) {
    key = {*node.patron, node.settings(), avoided, node.IsSuspect()};
  }
  Queues::value_type*& queue = queue_of_[job];
  if (queue != nullptr && queue->first == key) return;
  if (queue != nullptr) {
    queue->second.jobs.erase(job);
    if (queue->second.jobs.empty()) queues_.erase(Key(queue->first));
  }
  queue = key ? &*queues_.try_emplace(*key).first : nullptr;
  if (queue != nullptr) queue->second.jobs.insert(queue->second.jobs.end(), job);
}

void Placer::Charge(ExperimentIndex experiment, const Settings& needs, int sign) {
  Usage& usage = usage_[experiment];
  usage.cpu += sign * int64_t{needs.cpu} * needs.nodes;
  usage.gpu += sign * int64_t{needs.gpu} * needs.nodes;
}

void Placer::NoteBrevity(ExperimentIndex experiment, SettingsIndex settings, bool brief) {
  if (brief) {
    brief_.emplace(experiment, settings);
  } else {
    brief_.erase({experiment, settings});
  }
}

// Lower goes first.
auto Placer::Rank(const Queues::value_type& queue, const Usage& capacity) const {
  const auto usage = usage_.find(queue.first.experiment);
  const auto fraction = [](int64_t used, int64_t all) {
    return static_cast<double>(used) / static_cast<double>(std::max<int64_t>(all, 1));
  };
  const double share = usage == usage_.end() ? 0
                                             : std::max(fraction(usage->second.cpu, capacity.cpu),
                                                        fraction(usage->second.gpu, capacity.gpu));
  const uint64_t overtaken = queue.second.overtaken;
  return std::tuple(-int64_t{graph_.settings(queue.first.settings).priority},
                    overtaken == 0 ? std::numeric_limits<uint64_t>::max() : overtaken, share,
                    *queue.second.jobs.begin());
}

WorkerId Placer::Excluded(const Key& key) const {
  if (key.avoided == 0) return 0;
  return cluster_.CouldFit(graph_.settings(key.settings), key.avoided) ? key.avoided : 0;
}

// No two suspects share a worker, so that a job does not fail for having run beside the culprit.
bool Placer::KeepsApart(const Key& key, const Worker& worker) const {
  return key.suspect && std::ranges::any_of(
                            worker.jobs, [&](JobIndex job) { return graph_.job(job).IsSuspect(); });
}

// Packs tightly, and keeps jobs off machines with spare GPUs, which leaves whole machines for large
// jobs and lets idle ones be given back.
std::vector<Seat> Placer::FindSeats(const Key& key, const Reservations& reservations) const {
  static const Settings& nothing = *new Settings{.cpu = 0};
  const Settings& needs = graph_.settings(key.settings);
  const WorkerId excluded = Excluded(key);
  std::vector<std::tuple<int64_t, int64_t, WorkerId>> candidates;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (FreeCpu(worker) < needs.cpu || !worker.TakesJobs() || id == excluded) continue;
    if (KeepsApart(key, worker)) continue;
    const auto reservation = reservations.find(id);
    const Settings& kept = reservation == reservations.end() ? nothing : *reservation->second;
    const int64_t free_memory = worker.offer.memory_bytes - worker.used_memory_bytes;
    if (FreeCpu(worker) - kept.cpu < needs.cpu || !Cluster::CouldFit(worker, needs) ||
        (needs.memory_bytes > 0 && free_memory - kept.memory_bytes < needs.memory_bytes) ||
        (needs.gpu > 0 && FreeGpuCount(worker) - kept.gpu < needs.gpu)) {
      continue;
    }
    candidates.emplace_back(FreeGpuCount(worker), FreeCpu(worker), id);
  }
  std::ranges::make_heap(candidates, std::greater());
  std::vector<Seat> seats;
  std::set<std::string> taken_uuids;  // Two workers of one machine may offer the same GPU.
  for (; !candidates.empty() && seats.size() < needs.nodes; candidates.pop_back()) {
    std::ranges::pop_heap(candidates, std::greater());
    Seat seat = {std::get<WorkerId>(candidates.back())};
    const Worker& worker = cluster_.workers().at(seat.worker);
    for (const std::string& id :
         needs.gpu == 0 ? std::vector<std::string>() : cluster_.FreeGpus(worker, needs)) {
      if (seat.gpus.size() == needs.gpu) break;
      const std::string& uuid = std::ranges::find(worker.offer.gpus, id, &Gpu::id)->uuid;
      if (uuid.empty() || taken_uuids.insert(uuid).second) seat.gpus.push_back(id);
    }
    if (seat.gpus.size() == needs.gpu) seats.push_back(std::move(seat));
  }
  if (seats.size() < needs.nodes) seats.clear();
  return seats;
}

// Marks the workers that are nearest to having room. Returns whether that keeps any room idle.
bool Placer::Reserve(const Key& key, Reservations& reservations) const {
  const Settings& needs = graph_.settings(key.settings);
  const WorkerId excluded = Excluded(key);
  std::vector<std::tuple<int64_t, int64_t, WorkerId>> candidates;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (!worker.TakesJobs() || id == excluded || reservations.contains(id) ||
        !Cluster::CouldFit(worker, needs) || KeepsApart(key, worker)) {
      continue;
    }
    candidates.emplace_back(std::max<int64_t>(needs.gpu - FreeGpuCount(worker), 0),
                            std::max<int64_t>(needs.cpu - FreeCpu(worker), 0), id);
  }
  if (candidates.size() < needs.nodes) {
    std::erase_if(candidates, [&](const auto& candidate) {
      return !MayAwaitPeers(cluster_.workers().at(std::get<WorkerId>(candidate)), needs);
    });
  }
  const size_t count = std::min<size_t>(candidates.size(), needs.nodes);
  std::ranges::partial_sort(candidates, candidates.begin() + count);
  bool keeps_room = false;
  for (size_t node = 0; node < count; ++node) {
    const WorkerId id = std::get<WorkerId>(candidates[node]);
    reservations[id] = &needs;
    keeps_room = keeps_room || FreeCpu(cluster_.workers().at(id)) > 0;
  }
  return keeps_room;
}

JobIndex Placer::Pop(Queues::iterator queue) {
  const JobIndex job = queue->second.jobs.extract(queue->second.jobs.begin()).value();
  queue_of_[job] = nullptr;
  queue->second.overtaken = 0;
  if (queue->second.jobs.empty()) queues_.erase(queue);
  return job;
}

void Placer::Place(absl::FunctionRef<void(const Placement&)> start) {
  if (queues_.empty()) return;
  Usage capacity;
  int64_t free_cpu = 0;
  for (const auto& [id, worker] : cluster_.workers()) {
    capacity.cpu += worker.offer.cpu;
    capacity.gpu += std::ssize(worker.offer.gpus);
    if (worker.TakesJobs()) free_cpu += std::max<int64_t>(FreeCpu(worker), 0);
  }
  if (free_cpu == 0 && brief_.empty()) return;

  using Entry = std::pair<decltype(Rank(*queues_.begin(), capacity)), Queues::iterator>;
  const auto later = [](const Entry& a, const Entry& b) { return a.first > b.first; };
  std::vector<Entry> order;
  order.reserve(queues_.size());
  for (auto queue = queues_.begin(); queue != queues_.end(); ++queue) {
    if (const Settings& needs = graph_.settings(queue->first.settings);
        needs.nodes > 1 && queue->second.overtaken == 0 &&
        std::ranges::any_of(cluster_.workers(), [&](const auto& entry) {
          return MayAwaitPeers(entry.second, needs);
        })) {
      queue->second.overtaken = ++overtakings_;
    }
    order.emplace_back(Rank(*queue, capacity), queue);
  }
  std::ranges::make_heap(order, later);
  const auto push = [&](Queues::iterator queue) {
    order.emplace_back(Rank(*queue, capacity), queue);
    std::ranges::push_heap(order, later);
  };

  Reservations reservations;
  while (!order.empty()) {
    std::ranges::pop_heap(order, later);
    const auto [rank, queue] = order.back();
    order.pop_back();
    const Settings& needs = graph_.settings(queue->first.settings);
    if (rank != Rank(*queue, capacity)) {  // Its experiment's share has grown meanwhile.
      push(queue);
    } else if (free_cpu == 0) {
      if (!cluster_.CouldFit(needs)) continue;
      if (reservations.empty()) PlaceAhead(queue, start);
      return;
    } else if (std::vector<Seat> seats = FindSeats(queue->first, reservations); !seats.empty()) {
      const bool has_more = queue->second.jobs.size() > 1;
      start({Pop(queue), std::move(seats)});
      free_cpu -= int64_t{needs.cpu} * needs.nodes;
      if (has_more) push(queue);
    } else if (Reserve(queue->first, reservations) && queue->second.overtaken == 0) {
      queue->second.overtaken = ++overtakings_;
    }
  }
}

void Placer::PlaceAhead(Queues::iterator queue, absl::FunctionRef<void(const Placement&)> start) {
  const Key key = queue->first;
  const Settings& needs = graph_.settings(key.settings);
  if (!brief_.contains({key.experiment, key.settings}) || needs.gpu > 0 || needs.nodes > 1 ||
      key.avoided != 0 || key.suspect) {
    return;
  }
  // Each worker takes at most its part, so that one of them does not hoard the last jobs.
  const size_t part = queue->second.jobs.size() / cluster_.workers().size() + 1;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (!worker.TakesJobs() || !Cluster::CouldFit(worker, needs)) continue;
    for (size_t given = 0;
         given < part && worker.used_cpu + needs.cpu <= worker.offer.cpu * kDepthAhead; ++given) {
      const bool is_last = queue->second.jobs.size() == 1;
      start({Pop(queue), {{id}}, /*ahead=*/true});
      if (is_last) return;
    }
  }
}

std::vector<JobIndex> Placer::Misfits() const {
  std::vector<JobIndex> misfits;
  for (const auto& [key, queue] : queues_) {
    if (cluster_.CouldFit(graph_.settings(key.settings))) continue;
    misfits.insert(misfits.end(), queue.jobs.begin(), queue.jobs.end());
  }
  return misfits;
}

std::vector<Placer::Backlog> Placer::Backlogs() const {
  std::vector<Backlog> backlogs;
  backlogs.reserve(queues_.size());
  for (const auto& [key, queue] : queues_) {
    backlogs.push_back({key.settings, *queue.jobs.begin(), queue.jobs.size()});
  }
  std::ranges::sort(backlogs, {}, [&](const Backlog& backlog) {
    return std::pair(-int64_t{graph_.settings(backlog.settings).priority}, backlog.first);
  });
  return backlogs;
}

std::optional<JobIndex> Placer::Reserving() const {
  const Queue* first = nullptr;
  for (const auto& [key, queue] : queues_) {
    if (queue.overtaken != 0 && (first == nullptr || queue.overtaken < first->overtaken)) {
      first = &queue;
    }
  }
  return first == nullptr ? std::nullopt : std::optional(*first->jobs.begin());
}

}  // namespace cairn::core

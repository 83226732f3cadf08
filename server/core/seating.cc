#include "server/core/seating.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <tuple>

namespace cairn::core {
namespace {

// The seats of one job, as they are chosen.
class Seats {
 public:
  explicit Seats(const Settings& needs) : needs_(needs) {}

  size_t size() const { return seats_.size(); }
  bool complete() const { return seats_.size() == needs_.nodes; }
  std::vector<Seat> Take() && { return complete() ? std::move(seats_) : std::vector<Seat>(); }

  // Two workers of one machine may offer the same card, which a gang must not get twice.
  void TryToAdd(WorkerId worker, std::vector<const Gpu*> gpus) {
    std::erase_if(gpus, [&](const Gpu* gpu) { return uuids_.contains(gpu->uuid); });
    if (complete() || gpus.size() < needs_.gpu) return;
    gpus.resize(needs_.gpu);
    Seat& seat = seats_.emplace_back(Seat{worker});
    for (const Gpu* gpu : gpus) {
      seat.gpus.push_back(gpu->id);
      if (!gpu->uuid.empty()) uuids_.insert(gpu->uuid);
    }
  }

 private:
  const Settings& needs_;
  std::vector<Seat> seats_;
  std::set<std::string_view> uuids_;
};

}  // namespace

// No two suspects share a worker, so that a job does not fail for having run beside the culprit.
bool SeatFinder::IsAllowed(WorkerId id, const Worker& worker) const {
  const auto is_suspect = [&](JobIndex job) { return graph_.job(job).IsSuspect(); };
  return id != excluded_ && cluster_.CouldFit(worker, needs_) &&
         (!job_.IsSuspect() || std::ranges::none_of(worker.jobs, is_suspect));
}

bool SeatFinder::HasRoom(const Worker& worker, const Settings& reserved) const {
  const int64_t free_memory = worker.offer.memory_bytes - worker.used_memory_bytes;
  return worker.FreeCpu() - reserved.cpu >= needs_.cpu &&
         (needs_.memory_bytes == 0 || free_memory - reserved.memory_bytes >= needs_.memory_bytes);
}

// Sound cards come first, then the fullest and then the smallest, which spares whole and large
// cards for the jobs that need them.
std::vector<const Gpu*> SeatFinder::FreeGpus(const Worker& worker, const Settings& needs) const {
  const Cards& cards = cluster_.cards();
  std::vector<const Gpu*> free;
  if (needs.gpu == 0) return free;
  for (const Gpu& gpu : worker.offer.gpus) {
    if (cluster_.Suits(gpu, needs) && cards.HasRoom(worker, gpu, needs)) free.push_back(&gpu);
  }
  std::ranges::stable_sort(free, {}, [&](const Gpu* gpu) {
    return std::tuple(cards.FaultsOf(*gpu), -cards.UsedShare(worker, *gpu), gpu->memory_bytes);
  });
  return free;
}

// While the waiting job lacks cards, all that suit it are left to come free. Otherwise shares of a
// card could follow one another for ever.
std::vector<const Gpu*> SeatFinder::UnreservedGpus(const Worker& worker,
                                                   const Settings& reserved) const {
  std::vector<const Gpu*> free = FreeGpus(worker, needs_);
  if (reserved.gpu == 0 || free.empty()) return free;
  std::vector<const Gpu*> kept = FreeGpus(worker, reserved);
  if (kept.size() < reserved.gpu) {
    std::erase_if(free, [&](const Gpu* gpu) { return cluster_.Suits(*gpu, reserved); });
    return free;
  }
  kept.resize(reserved.gpu);
  std::erase_if(free, [&](const Gpu* gpu) { return std::ranges::count(kept, gpu) > 0; });
  return free;
}

// What the job reads from a local disk, as far as some worker has it already.
std::vector<uint64_t> SeatFinder::FindStaged() const {
  std::vector<uint64_t> staged;
  const auto add = [&](uint64_t fingerprint) {
    if (cluster_.IsStagedAnywhere(fingerprint)) staged.push_back(fingerprint);
  };
  for (const std::string& key : needs_.staged_inputs) add(db::Fingerprint(key));
  if (needs_.stage) {
    for (const Use& use : job_.uses) add(graph_.FingerprintOf(use.producer, use.output));
  }
  return staged;
}

// Goes through the workers from the fullest on. That packs tightly and keeps jobs off machines with
// spare GPUs, which leaves whole machines for large jobs and lets idle ones be given back. But a
// worker has merit if it has staged the job's files, or has a card that is shared already. The
// search ends as soon as no later worker could have more.
std::vector<Seat> SeatFinder::Find(const Reservations& reservations) const {
  static const Settings& nothing = *new Settings{.cpu = 0};
  const std::vector<uint64_t> staged = FindStaged();
  const bool may_share =
      needs_.gpu > 0 && needs_.gpu_share < kWholeGpu && cluster_.cards().any_partly_used();
  const size_t most_merit = 2 * staged.size() + (may_share ? 1 : 0);
  Seats seats(needs_);
  std::vector<Option> second_best;
  const absl::btree_set<Room>& rooms = cluster_.rooms();
  auto room = rooms.lower_bound({int64_t{needs_.gpu} * needs_.gpu_share, needs_.cpu, 0});
  while (room != rooms.end() && !seats.complete()) {
    if (room->cpu < needs_.cpu) {
      room = rooms.lower_bound({room->gpu_share, needs_.cpu, 0});
      continue;
    }
    // A job without a GPU would take cpus that this worker's free GPUs need. Staging its files
    // again on a worker without free GPUs costs less, so the search ends here.
    const bool would_block_gpus = needs_.gpu == 0 && room->gpu_share > 0;
    if (would_block_gpus && !second_best.empty() &&
        cluster_.worker(second_best.front().worker).FreeGpuShare() == 0 &&
        seats.size() + second_best.size() >= needs_.nodes) {
      break;
    }
    const WorkerId id = (room++)->id;
    const Worker& worker = cluster_.worker(id);
    const auto reservation = reservations.find(id);
    const Settings& reserved = reservation == reservations.end() ? nothing : *reservation->second;
    if (!HasRoom(worker, reserved) || !IsAllowed(id, worker)) continue;
    Option option = {id, UnreservedGpus(worker, reserved), 0};
    if (option.gpus.size() < needs_.gpu) continue;
    for (const uint64_t fingerprint : staged) option.merit += 2 * worker.staged.count(fingerprint);
    if (may_share && cluster_.cards().UsedShare(worker, *option.gpus[0]) > 0) ++option.merit;
    if (option.merit == most_merit) {
      seats.TryToAdd(id, std::move(option.gpus));
    } else {
      second_best.push_back(std::move(option));
    }
  }
  std::ranges::stable_sort(second_best, std::greater(), &Option::merit);
  for (Option& option : second_best) seats.TryToAdd(option.worker, std::move(option.gpus));
  return std::move(seats).Take();
}

bool SeatFinder::MayAwaitPeers(const Worker& worker) const {
  constexpr Time kJoiningTime = std::chrono::seconds(30);
  return needs_.nodes > 1 && worker.offer.IsOnDemand() && worker.offer.deadline &&
         worker.offer.span - cluster_.TimeLeft(worker) < kJoiningTime && worker.TakesJobs() &&
         worker.FreeCpu() >= needs_.cpu && cluster_.CouldFit(worker, needs_);
}

bool SeatFinder::AwaitsPeers() const {
  return needs_.nodes > 1 && std::ranges::any_of(cluster_.rooms(), [&](const Room& room) {
           return MayAwaitPeers(cluster_.worker(room.id));
         });
}

bool SeatFinder::Reserve(Reservations& reservations) const {
  std::vector<std::tuple<int64_t, int64_t, WorkerId>> candidates;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (!worker.TakesJobs() || reservations.contains(id) || !IsAllowed(id, worker)) continue;
    candidates.emplace_back(std::max<int64_t>(needs_.gpu - std::ssize(FreeGpus(worker, needs_)), 0),
                            std::max<int64_t>(needs_.cpu - worker.FreeCpu(), 0), id);
  }
  if (candidates.size() < needs_.nodes) {
    std::erase_if(candidates, [&](const auto& candidate) {
      return !MayAwaitPeers(cluster_.worker(std::get<WorkerId>(candidate)));
    });
  }
  const size_t count = std::min<size_t>(candidates.size(), needs_.nodes);
  std::ranges::partial_sort(candidates, candidates.begin() + static_cast<ptrdiff_t>(count));
  bool keeps_room = false;
  for (size_t node = 0; node < count; ++node) {
    const WorkerId id = std::get<WorkerId>(candidates[node]);
    reservations[id] = &needs_;
    keeps_room = keeps_room || cluster_.worker(id).FreeCpu() > 0;
  }
  return keeps_room;
}

}  // namespace cairn::core

#include "deploy/slurm/sizing.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/units.h"
#include "proto/spec/job/settings.h"

namespace cairn::slurm {
namespace {

using site::Pool;

constexpr uint32_t kWholeGpu = spec::Settings::kWholeGpu;

// Of an allocation's time, what is left once its worker has started and until its grace begins.
double WorkingSeconds(const Pool& pool) { return 0.95 * (pool.seconds - pool.grace_seconds - 3); }

// What keeps a job out of the pool; empty if nothing does.
std::string Lack(const Pool& pool, const v1::Needs& needs) {
  for (const std::string& label : needs.labels()) {
    if (std::ranges::count(pool.labels, label) == 0) return "lacks the label " + label;
  }
  if (needs.gpu() > pool.gpu) return absl::StrCat("has gpu: ", pool.gpu);
  if (!spec::GpuHasMemory(pool.gpu_memory_bytes, static_cast<int64_t>(needs.gpu_memory_bytes()))) {
    return pool.gpu_memory_bytes == 0 ? "does not give its gpu_mem"
                                      : "has gpu_mem: " + FormatBytes(pool.gpu_memory_bytes);
  }
  if (pool.cpu > 0 && needs.cpu() > pool.cpu) return absl::StrCat("has cpu: ", pool.cpu);
  if (pool.memory_bytes > 0 &&
      std::cmp_greater(needs.memory_bytes(), pool.memory_bytes >> 20 << 20)) {
    return "has mem: " + FormatBytes(pool.memory_bytes);
  }
  if (needs.min_time_seconds() > WorkingSeconds(pool)) {
    return absl::StrCat("gives a job ", FormatSeconds(WorkingSeconds(pool)), " and not ",
                        FormatSeconds(needs.min_time_seconds()),
                        " (raise its time, or give needs.min_time if the job saves its state)");
  }
  return pool.max_allocations == 0 ? "has max_allocations: 0" : "";
}

// The first that fits, but GPU nodes are the last resort for a job without GPUs.
const Pool* ChoosePool(const std::vector<Pool>& pools, const v1::Needs& needs) {
  const Pool* chosen = nullptr;
  for (const Pool& pool : pools) {
    if (!Lack(pool, needs).empty()) continue;
    if (needs.gpu() > 0 || pool.gpu == 0) return &pool;
    if (chosen == nullptr) chosen = &pool;
  }
  return chosen;
}

// The least allocation for one job. It has the pool's memory for each cpu even if the job asks for
// less, since a job without a limit may land on any worker and still takes memory.
Shape ShapeOfJob(const Pool& pool, const v1::Needs& needs) {
  int64_t per_cpu = pool.memory_bytes_per_cpu >> 20;
  if (pool.memory_bytes > 0) {
    per_cpu = std::min(per_cpu, (pool.memory_bytes >> 20) / std::max(pool.cpu, needs.cpu()));
  }
  const auto asked = static_cast<int64_t>((needs.memory_bytes() + (1 << 20) - 1) >> 20);
  return {pool.name, needs.nodes(), needs.cpu(),
          std::max({asked, per_cpu * needs.cpu(), int64_t{1}}), needs.gpu()};
}

// The thousandths that a job takes of each of its cards.
uint32_t ShareOf(const v1::Needs& needs) {
  const auto share = static_cast<uint32_t>(std::lround(needs.gpu_share() * kWholeGpu));
  return share == 0 ? kWholeGpu : share;
}

// An allocation being filled.
struct Bin {
  const Pool* pool;
  Shape capacity;
  Shape used;
  std::string example;
  std::vector<uint32_t> shared_cards;  // What is left of each of the used cards that jobs share.
  std::optional<Shape> smaller;

  uint64_t RoomOnCards(const v1::Needs& needs) const {
    const uint32_t share = ShareOf(needs);
    uint64_t room = uint64_t{(capacity.gpu - used.gpu) / needs.gpu()} * (kWholeGpu / share);
    for (const uint32_t left : shared_cards) room += left / share;
    return room;
  }

  void TakeCards(const v1::Needs& needs) {
    const uint32_t share = ShareOf(needs);
    const auto card =
        std::ranges::find_if(shared_cards, [&](uint32_t left) { return left >= share; });
    if (card != shared_cards.end()) {
      *card -= share;
      return;
    }
    used.gpu += needs.gpu();
    if (share < kWholeGpu) shared_cards.push_back(kWholeGpu - share);
  }

  // Returns how many of `count` jobs went in.
  uint64_t Take(const v1::Demand& demand, uint64_t count) {
    const v1::Needs& needs = demand.needs();
    // Small jobs must not keep a request for GPUs or for several nodes alive.
    if (pool == nullptr || capacity.nodes != needs.nodes() ||
        (capacity.gpu > 0) != (needs.gpu() > 0) || !Lack(*pool, needs).empty()) {
      return 0;
    }
    const Shape job = ShapeOfJob(*pool, needs);
    count = std::min<uint64_t>(
        {count, (capacity.cpu - used.cpu) / job.cpu,
         static_cast<uint64_t>((capacity.mebibytes - used.mebibytes) / job.mebibytes),
         job.gpu == 0 ? count : RoomOnCards(needs)});
    used.cpu += count * job.cpu;
    used.mebibytes += static_cast<int64_t>(count) * job.mebibytes;
    for (uint64_t i = 0; job.gpu > 0 && i < count; ++i) TakeCards(needs);
    return count;
  }
};

// How many such jobs an allocation of one card is made for. Where the pool does not say how large
// a node is, it stays within what any node with a GPU has.
uint32_t JobsOnOneCard(const Pool& pool, const v1::Needs& needs) {
  constexpr uint32_t kSafeCpus = 8;
  constexpr int64_t kSafeMebibytes = 32 << 10;
  const Shape job = ShapeOfJob(pool, needs);
  const int64_t mebibytes = pool.memory_bytes > 0 ? pool.memory_bytes >> 20 : kSafeMebibytes;
  return std::max<int64_t>(std::min<int64_t>({kWholeGpu / ShareOf(needs),
                                              (pool.cpu > 0 ? pool.cpu : kSafeCpus) / job.cpu,
                                              mebibytes / job.mebibytes}),
                           1);
}

// Jobs with whole GPUs or several nodes get an allocation each, since in a common one, the GPUs of
// a job that ends early would be paid for while they sit idle.
Bin OpenBin(const Pool& pool, const v1::Demand& demand) {
  Shape capacity = ShapeOfJob(pool, demand.needs());
  std::optional<Shape> smaller;
  if (capacity.gpu == 0 && capacity.nodes == 1 && pool.cpu > 0) {
    capacity.cpu = pool.cpu;
    capacity.mebibytes = pool.memory_bytes > 0 ? pool.memory_bytes >> 20
                                               : pool.cpu * (pool.memory_bytes_per_cpu >> 20);
    capacity.mebibytes = std::max(capacity.mebibytes, ShapeOfJob(pool, demand.needs()).mebibytes);
  } else if (capacity.gpu > 0 && capacity.nodes == 1) {
    const uint32_t jobs = JobsOnOneCard(pool, demand.needs());
    if (jobs > 1) smaller = capacity;
    capacity.cpu *= jobs;
    capacity.mebibytes *= jobs;
  }
  return {&pool, capacity, {pool.name, capacity.nodes}, demand.example(), {}, smaller};
}

std::string ExplainImpossible(const std::vector<Pool>& pools, const v1::Demand& demand) {
  const auto explain = [&](std::string* text, const Pool& pool) {
    absl::StrAppend(text, pool.name, " ", Lack(pool, demand.needs()));
  };
  return absl::StrCat("no pool in site.yaml can take ", demand.example(), ": ",
                      absl::StrJoin(pools, "; ", explain));
}

}  // namespace

std::string Shape::Name() const {
  return absl::StrCat(pool, "-", nodes, "n-", cpu, "c-", mebibytes, "m-", gpu, "g");
}

std::optional<Shape> Shape::FromName(std::string_view name) {
  const auto take = [&](char unit, auto& number) {
    const size_t dash = name.rfind('-');
    if (dash == name.npos || !name.ends_with(unit)) return false;
    const std::string_view digits = name.substr(dash + 1, name.size() - dash - 2);
    name = name.substr(0, dash);
    return absl::SimpleAtoi(digits, &number);
  };
  Shape shape;
  if (!take('g', shape.gpu) || !take('m', shape.mebibytes) || !take('c', shape.cpu) ||
      !take('n', shape.nodes)) {
    return std::nullopt;
  }
  shape.pool = name;
  return shape;
}

std::string Shape::Describe() const {
  return absl::StrCat(nodes > 1 ? absl::StrCat(nodes, " nodes of ") : "", cpu, " cpu, ",
                      FormatBytes(mebibytes << 20), gpu > 0 ? absl::StrCat(", ", gpu, " GPU") : "",
                      " in pool ", pool);
}

bool IsFor(const Pool& pool, const Shape& shape, const v1::Demand& demand) {
  return Bin{&pool, shape}.Take(demand, 1) > 0;
}

const Pool* FindPool(const std::vector<Pool>& pools, std::string_view name) {
  const auto found = std::ranges::find(pools, name, &Pool::name);
  return found == pools.end() ? nullptr : &*found;
}

// First fit, which puts the same jobs into the same bins once those have become `coming`.
Sizing Size(const std::vector<Pool>& pools,
            const google::protobuf::RepeatedPtrField<v1::Demand>& demands,
            const std::vector<Shape>& coming) {
  constexpr size_t kMostBins = 2000;  // Each demand looks at them all.
  std::vector<Bin> bins;
  bins.reserve(coming.size());
  for (const Shape& shape : coming) bins.push_back({FindPool(pools, shape.pool), shape});
  Sizing sizing;
  for (const v1::Demand& demand : demands) {
    const Pool* pool = ChoosePool(pools, demand.needs());
    if (pool == nullptr) {
      // Otherwise it waits its turn at a worker that someone else started.
      if (!demand.misfit().empty()) sizing.impossible.push_back(ExplainImpossible(pools, demand));
      continue;
    }
    uint64_t left = demand.count();
    // A job does not count on another pool's allocation, which may be held up for reasons that its
    // own pool is free of.
    for (size_t i = 0; i < bins.size() && left > 0; ++i) {
      if (bins[i].pool == pool) left -= bins[i].Take(demand, left);
    }
    for (uint32_t opened = 0;
         left > 0 && opened < pool->max_allocations && bins.size() < coming.size() + kMostBins;
         ++opened) {
      left -= bins.emplace_back(OpenBin(*pool, demand)).Take(demand, left);
    }
  }
  for (size_t i = 0; i < bins.size(); ++i) {
    if (i < coming.size()) {
      sizing.wanted.push_back(bins[i].used.cpu > 0);
    } else {
      // A shared card keeps its room for jobs that become ready later, as cpus are the cheaper
      // part.
      const Bin& bin = bins[i];
      sizing.requests.push_back(
          {bin.shared_cards.empty() ? bin.used : bin.capacity, bin.example, bin.smaller});
    }
  }
  return sizing;
}

}  // namespace cairn::slurm

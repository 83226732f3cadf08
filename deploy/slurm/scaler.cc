#include "deploy/slurm/scaler.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/units.h"
#include "proto/workspace/endpoint.h"
#include "storage/files/digest.h"

namespace cairn::slurm {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr auto kLongestBackOff = 30min;
constexpr std::array kFailures = {"FAILED", "BOOT_FAIL", "OUT_OF_MEMORY", "DEADLINE"};
constexpr std::array kOtherEndings = {"COMPLETED", "CANCELLED", "TIMEOUT",
                                      "NODE_FAIL", "PREEMPTED", "REVOKED"};
constexpr std::array kOrdinaryReasons = {"None", "Priority", "Resources", "BeginTime"};

bool IsAmong(const std::string& word, const auto& words) {
  return std::ranges::count(words, word) > 0;
}

// A state that a later Slurm adds counts as alive, which cannot make a duplicate.
bool HasEnded(const QueueEntry& entry) {
  return IsAmong(entry.state, kFailures) || IsAmong(entry.state, kOtherEndings);
}

std::string LastWords(const fs::path& log) {
  constexpr int64_t kBytes = 2000;
  constexpr size_t kLines = 4;
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(log, error));
  if (error)
    return absl::StrCat("it left no ", log.native(), ", so does its node see that folder?");
  const std::string tail = ReadRange(log, std::max<int64_t>(size - kBytes, 0), kBytes).value_or("");
  const std::vector<std::string> lines = absl::StrSplit(tail, '\n', absl::SkipWhitespace());
  return absl::StrCat(
      log.native(),
      " ends: ", absl::StrJoin(lines.end() - std::min(kLines, lines.size()), lines.end(), " | "));
}

// What a worker lacks of what its pool was said to have; empty if nothing.
std::string Shortfall(const v1::WorkerSummary& worker, const Shape& shape, const site::Pool& pool) {
  const auto& gpus = worker.resources().gpus();
  if (std::cmp_less(gpus.size(), shape.gpu)) {
    return absl::StrCat("found ", gpus.size(), " of its ", shape.gpu,
                        " GPU; see that it gets CUDA_VISIBLE_DEVICES and the driver's libraries");
  }
  for (const v1::Gpu& gpu : gpus) {
    if (std::cmp_greater_equal(gpu.memory_bytes(), pool.gpu_memory_bytes)) continue;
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

  bool is_queued() const { return entry->state == "PENDING"; }
};

absl::StatusOr<Origin> OriginOf(const Workspace& workspace) {
  if (workspace.root().native().find_first_of("\\\r\n") != std::string::npos) {
    return Invalid(
        "Slurm cannot write to a folder with a backslash or a line break in its path, "
        "such as ",
        workspace.root().native(), "; move the workspace");
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string identity, ReadSecret(workspace.identity_file()));
  // A copy of a workspace has the same identity.
  const std::string tag = DigestOf(identity + workspace.root().native()).substr(0, 8);
  return Origin{workspace.root(), ProgramFolder() / "cairn", absl::StrCat("cairn-", tag, "-")};
}

std::vector<Scaler::Allocation> Scaler::Survey(const View& view) const {
  std::vector<Allocation> allocations;
  for (const QueueEntry& entry : view.queue) {
    const std::optional<Shape> shape = Shape::FromName(entry.name);
    if (!shape || HasEnded(entry)) continue;
    Allocation& allocation = allocations.emplace_back(&entry, *shape);
    for (const v1::WorkerSummary& worker : view.server.workers()) {
      if (worker.allocation() == entry.id) allocation.workers.push_back(&worker);
    }
    // One that has lost only some of its workers will not get them back.
    const auto memory = known_.find(entry.id);
    const bool was_whole = memory != known_.end() && memory->second.was_whole;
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
  for (Request& request : std::exchange(sizing.requests, {})) {
    const site::Pool& pool = *FindPool(view.pools, request.shape.pool);
    const auto setback = setbacks_.find(request.shape);
    if (queued[pool.name] >= pool.max_queued || all[pool.name] >= pool.max_allocations ||
        (setback != setbacks_.end() && view.now < setback->second.until)) {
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

  for (const auto& [shape, example] : sizing.requests) {
    const absl::Status has_folder = MakeFolders(origin_.log_folder());
    const absl::StatusOr<std::string> id =
        has_folder.ok()
            ? commands_.Submit(BatchScript(origin_, *FindPool(view.pools, shape.pool), shape))
            : has_folder;
    if (has_folder.ok() && absl::IsNotFound(id.status())) return id.status();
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
  std::map<std::string, Memory> alive;
  for (const QueueEntry& entry : view.queue) {
    const std::optional<Shape> shape = Shape::FromName(entry.name);
    auto memory = known_.extract(entry.id);
    if (!shape) continue;
    if (!HasEnded(entry)) {
      if (!memory) spdlog::info("found allocation {}: {}", entry.id, shape->Describe());
      alive[entry.id] = memory ? std::move(memory.mapped()) : Memory();
    } else if (memory && IsAmong(entry.state, kFailures)) {
      BackOff(*shape, view.now,
              absl::StrCat("allocation ", entry.id, " ended as ", entry.state, "; ",
                           LastWords(origin_.log(entry.id))));
    } else if (memory) {
      spdlog::info("allocation {} ended as {}", entry.id, entry.state);
    }
  }
  for (const auto& [id, memory] : known_) spdlog::info("Slurm no longer knows allocation {}", id);
  known_ = std::move(alive);
}

// Once for each allocation. Workers that lack what was asked for would have it asked for without
// end.
void Scaler::CheckWorkers(const View& view, const Allocation& allocation) {
  const site::Pool* pool = FindPool(view.pools, allocation.shape.pool);
  if (pool == nullptr || allocation.workers.size() < allocation.shape.nodes ||
      std::exchange(known_[allocation.entry->id].was_whole, true)) {
    return;
  }
  for (const v1::WorkerSummary* worker : allocation.workers) {
    const std::string shortfall = Shortfall(*worker, allocation.shape, *pool);
    if (shortfall.empty()) continue;
    return BackOff(allocation.shape, view.now, "worker " + worker->name() + " " + shortfall);
  }
  const auto is_idle = [](const v1::WorkerSummary* worker) {
    return worker->state() == "active" && worker->jobs().empty();
  };
  if (std::ranges::all_of(allocation.workers, is_idle)) {
    for (const v1::Demand& demand : view.server.demands()) {
      if (demand.misfit().empty() || !IsFor(*pool, allocation.shape, demand)) continue;
      return BackOff(allocation.shape, view.now,
                     absl::StrCat("allocation ", allocation.entry->id, " is of no use to ",
                                  demand.example(), ": ", demand.misfit()));
    }
  }
  setbacks_.erase(allocation.shape);
}

void Scaler::Tend(const View& view, const Allocation& allocation) {
  const QueueEntry& entry = *allocation.entry;
  Memory& memory = known_[entry.id];
  const site::Pool* found = FindPool(view.pools, allocation.shape.pool);
  const site::Pool pool = found == nullptr ? site::Pool() : *found;
  const auto has_lasted = [&](bool holds, std::optional<Clock::time_point>& since, double seconds) {
    since = holds ? std::optional(since.value_or(view.now)) : std::nullopt;
    return holds && view.now - *since >= Seconds(seconds);
  };
  if (allocation.is_queued() && std::exchange(memory.reason, entry.reason) != entry.reason &&
      !IsAmong(entry.reason, kOrdinaryReasons)) {
    spdlog::warn("allocation {} waits; Slurm's reason is {}", entry.id, entry.reason);
  }
  // Not at once: a place in the queue is worth keeping between one job and the next.
  const bool surplus = has_lasted(allocation.is_queued() && !allocation.wanted,
                                  memory.unwanted_since, pool.idle_seconds);
  // Workers that have been there may be running jobs, cut off from the server for now.
  const bool stuck = has_lasted(entry.state == "RUNNING" && allocation.coming && !memory.was_whole,
                                memory.short_of_workers_since, pool.startup_seconds) &&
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

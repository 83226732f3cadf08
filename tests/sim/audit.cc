#include "tests/sim/audit.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace cairn::sim {
namespace {

void CheckRoom(const core::Cluster& cluster, const core::Worker& worker, const db::Place& place,
               const core::Settings& needs) {
  // Jobs that were sent ahead wait at the worker, and take no memory yet.
  if (needs.memory_bytes > 0 && worker.FreeCpu() >= 0) {
    EXPECT_LE(worker.used_memory_bytes, worker.offer.memory_bytes) << "memory is promised twice";
  }
  for (const std::string& id : place.gpus) {
    const core::Gpu& gpu = *worker.offer.FindGpu(id);
    EXPECT_TRUE(cluster.cards().IsAvailable(gpu, cluster.now())) << "a job got an unavailable card";
    EXPECT_LE(cluster.cards().UsedShare(worker, gpu),
              gpu.exclusive ? needs.gpu_share : core::kWholeGpu)
        << "a card is shared that has no room, or is exclusive";
  }
}

// Checks that no empty worker has more of the job's files staged than the chosen one. A worker that
// is empty now had room all through the Dispatch, unless it was kept free for a waiting job.
void CheckStaging(const core::Scheduler& scheduler, const core::Attempt& attempt,
                  Coverage& coverage) {
  const core::Cluster& cluster = scheduler.cluster();
  const std::vector<uint64_t> wanted = StagedFor(scheduler.graph(), attempt.record);
  const auto count_on = [&](const core::Worker& worker) {
    return std::ranges::count_if(wanted, [&](uint64_t key) { return worker.staged.contains(key); });
  };
  const core::Worker& chosen = cluster.worker(attempt.nodes[0].worker);
  const core::Settings& needs = scheduler.graph().settings(attempt.record.settings);
  // Other rules may outweigh staging: a later attempt avoids a worker on which the job would not
  // start, and a job without a GPU avoids workers with GPUs. Gangs are not checked either.
  if (attempt.record.number > 1 || needs.nodes > 1 || needs.gpu == 0 ||
      !scheduler.placer().Backlogs().empty()) {
    return;
  }
  if (count_on(chosen) > 0) ++coverage.staged_placements;
  for (const auto& [id, other] : cluster.workers()) {
    const bool has_free_cards = std::ranges::all_of(other.offer.gpus, [&](const core::Gpu& gpu) {
      return cluster.cards().UsedShare(other, gpu) == 0;
    });
    if (other.TakesJobs() && other.jobs.empty() && has_free_cards &&
        cluster.CouldFit(other, needs)) {
      EXPECT_LE(count_on(other), count_on(chosen)) << "a free worker has more of the job's files";
    }
  }
}

}  // namespace

void Audit::NoteLaunch(const Assignment& job) {
  EXPECT_TRUE(launched_.emplace(job.key.job.ToHex(), job.key.number, job.node).second)
      << "an attempt was started twice";
}

void Audit::Open(const db::Attempt& attempt) {
  const core::JobIndex job = attempt.job;
  EXPECT_TRUE(open_.emplace(job, attempt.number).second) << "two attempts at once";
  // A finished job may rightly run again to make a part that it has lost.
  if (accepted_.contains(job) && lost_part_.erase(job) > 0) accepted_.erase(job);
  EXPECT_FALSE(accepted_.contains(job)) << "a finished job was started";
  for (const db::Use& use : jobs_[job].job.uses) {
    EXPECT_TRUE(outputs_.contains({use.producer, use.output})) << "a job started before its inputs";
  }
}

void Audit::Update(const db::Attempt& attempt) {
  EXPECT_EQ(open_.at(attempt.job), attempt.number);
  if (attempt.open) return;
  open_.erase(attempt.job);
  if (attempt.ending.outcome == core::Outcome::kGpuFault) ++coverage_.gpu_faults;
  if (attempt.ending.outcome == core::Outcome::kOutOfMemory &&
      attempt.ending.peak_memory_bytes > 0) {
    ++coverage_.memory_kills;
  }
  if (attempt.ending.outcome != core::Outcome::kSucceeded) return;
  EXPECT_TRUE(accepted_.emplace(attempt.job, attempt.number).second) << "two accepted results";
  for (uint32_t node = 0; node < attempt.places.size(); ++node) {
    EXPECT_TRUE(launched_.contains({jobs_[attempt.job].job.id.ToHex(), attempt.number, node}));
  }
}

void Audit::Follow(const db::Change& change) {
  if (const auto* open = std::get_if<db::OpenAttempt>(&change)) {
    Open(open->attempt);
  } else if (const auto* erase = std::get_if<db::EraseAttempt>(&change)) {
    open_.erase(erase->job);
  } else if (const auto* update = std::get_if<db::UpdateAttempt>(&change)) {
    Update(update->attempt);
  } else if (const auto* set = std::get_if<db::SetOutput>(&change)) {
    // An output's path is the number of the attempt that made it (see Made). The final output must
    // come from the accepted attempt, and a part from the one that is open.
    const auto& current = set->output.name == kWhole ? accepted_ : open_;
    EXPECT_EQ(set->output.path, std::to_string(current.at(set->job)))
        << "a fenced attempt's output";
    outputs_.emplace(set->job, set->output.name);
  } else if (const auto* removal = std::get_if<db::RemoveOutput>(&change)) {
    outputs_.erase({removal->job, removal->name});
    if (removal->name == kWhole) accepted_.erase(removal->job);
    if (removal->name == kPart) lost_part_.insert(removal->job);
  } else if (const auto* discard = std::get_if<db::DiscardResults>(&change)) {
    for (const char* name : {kPart, kWhole}) outputs_.erase({discard->job, name});
    accepted_.erase(discard->job);
  }
}

std::vector<uint64_t> StagedFor(const core::Graph& graph, const db::Attempt& attempt) {
  const core::Settings& needs = graph.settings(attempt.settings);
  std::vector<uint64_t> staged;
  staged.reserve(needs.staged_inputs.size());
  for (const std::string& key : needs.staged_inputs) staged.push_back(db::Fingerprint(key));
  for (const core::Use& use : graph.job(attempt.job).uses) {
    if (needs.stage) staged.push_back(graph.FingerprintOf(use.producer, use.output));
  }
  return staged;
}

void Audit::CheckSeats(const core::Scheduler& scheduler) {
  std::map<std::string_view, int64_t> shares;
  for (const auto& [job, attempt] : scheduler.attempts()) {
    const core::Settings& needs = scheduler.graph().settings(attempt.record.settings);
    std::set<std::string_view> workers;
    for (const db::Place& place : attempt.record.places) {
      workers.insert(place.worker_instance);
      EXPECT_EQ(place.gpu_uuids.size(), needs.gpu);
      if (place.vacated) continue;
      for (const std::string& uuid : place.gpu_uuids) {
        const int64_t sum = shares[uuid] += needs.gpu_share;
        EXPECT_LE(sum, core::kWholeGpu) << "more than all of a GPU is given away";
        if (sum > needs.gpu_share) ++coverage_.shared_cards;
      }
    }
    EXPECT_EQ(workers.size(), needs.nodes) << "a gang is placed in part";
  }
}

void Audit::CheckNewPlacements(const core::Scheduler& scheduler, const db::Changes& changes) {
  for (const db::Change& change : changes) {
    const auto* open = std::get_if<db::OpenAttempt>(&change);
    if (open == nullptr) continue;
    const core::Attempt& attempt = scheduler.attempts().at(open->attempt.job);
    if (attempt.ahead) continue;
    for (size_t node = 0; node < attempt.nodes.size(); ++node) {
      CheckRoom(scheduler.cluster(), scheduler.cluster().worker(attempt.nodes[node].worker),
                attempt.record.places[node], scheduler.graph().settings(attempt.record.settings));
    }
    CheckStaging(scheduler, attempt, coverage_);
  }
}

void CheckIndexes(const core::Cluster& cluster) {
  absl::btree_set<core::Room> rooms;
  int64_t free_cpu = 0;
  std::optional<core::Time> next;
  std::map<std::string, int64_t> shares;
  for (const auto& [id, worker] : cluster.workers()) {
    next = std::min(next.value_or(core::Time::max()), worker.NextDeadline());
    for (const auto& [name, share] : worker.used_gpus) {
      if (const core::Gpu* gpu = worker.offer.FindGpu(name)) shares[gpu->uuid] += share;
    }
    for (const uint64_t key : worker.staged) EXPECT_TRUE(cluster.IsStagedAnywhere(key));
    if (!worker.TakesJobs() || worker.FreeCpu() <= 0) continue;
    rooms.insert({worker.FreeGpuShare(), worker.FreeCpu(), id});
    free_cpu += worker.FreeCpu();
  }
  EXPECT_TRUE(rooms == cluster.rooms());
  EXPECT_EQ(free_cpu, cluster.totals().free_cpu);
  EXPECT_TRUE(next == cluster.NextDeadline());
  for (const auto& [id, worker] : cluster.workers()) {
    for (const core::Gpu& gpu : worker.offer.gpus) {
      EXPECT_EQ(cluster.cards().UsedShare(worker, gpu), shares[gpu.uuid]);
    }
  }
}

}  // namespace cairn::sim

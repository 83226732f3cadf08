#include "server/service/costs/cost.h"

#include <algorithm>
#include <utility>

#include "server/service/costs/last_seen.h"
#include "server/service/ledger/usage.h"

namespace cairn::server {
namespace {

// An attempt that was stopped on purpose, by a user or for its worker's end, has not failed.
bool CountsAsFailed(db::Outcome outcome) {
  using enum db::Outcome;
  return outcome != kSucceeded && outcome != kPreempted && outcome != kCancelled &&
         outcome != kReturned;
}

void AddDeviceTime(const Cost::DeviceTime& time, Cost::DeviceTime& sum) {
  sum.requested += time.requested;
  sum.measured += time.measured;
  sum.used += time.used;
  sum.estimated += time.estimated;
  sum.failed += time.failed;
}

v1::DeviceTime DeviceTimeMessage(const Cost::DeviceTime& time) {
  v1::DeviceTime message;
  message.set_requested_seconds(time.requested);
  message.set_measured_seconds(time.measured);
  if (time.measured > 0) message.set_used_seconds(time.used);
  message.set_estimated_seconds(time.estimated);
  message.set_failed_seconds(time.failed);
  return message;
}

// Estimates from the utilisation that the job reported. That is of its whole card, so it says
// nothing of a job that shares one.
void EstimateGpuUse(const Ledger& ledger, core::JobIndex job, const db::AttemptCost& attempt,
                    Cost::DeviceTime& gpu) {
  if (ledger.graph().settings(attempt.settings).gpu_share < spec::Settings::kWholeGpu) return;
  const std::optional<v1::Usage> usage = UsageOf(ledger, {.job = job, .number = attempt.number});
  if (!usage || !usage->has_gpu_utilization()) return;
  gpu.measured = gpu.estimated = gpu.requested;
  gpu.used = gpu.requested * usage->gpu_utilization();
}

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  attempts += other.attempts;
  failed_attempts += other.failed_attempts;
  running_attempts += other.running_attempts;
  unreported_attempts += other.unreported_attempts;
  AddDeviceTime(other.gpu, gpu);
  AddDeviceTime(other.cpu, cpu);
  if (other.memory_bytes.value > memory_bytes.value) memory_bytes = other.memory_bytes;
  if (other.seconds.value > seconds.value) seconds = other.seconds;
  return *this;
}

bool Cost::Exceeds(const Cost& other) const {
  return std::pair(gpu.requested, cpu.requested) >
         std::pair(other.gpu.requested, other.cpu.requested);
}

v1::Cost Cost::ToMessage() const {
  v1::Cost message;
  message.set_attempts(attempts);
  message.set_failed_attempts(failed_attempts);
  message.set_running_attempts(running_attempts);
  message.set_unreported_attempts(unreported_attempts);
  *message.mutable_gpu() = DeviceTimeMessage(gpu);
  *message.mutable_cpu() = DeviceTimeMessage(cpu);
  if (memory_bytes.value > 0) {
    message.set_peak_memory_bytes(static_cast<uint64_t>(memory_bytes.value));
  }
  if (memory_bytes.limit > 0) {
    message.set_requested_memory_bytes(static_cast<uint64_t>(memory_bytes.limit));
  }
  if (seconds.value > 0) message.set_longest_seconds(seconds.value);
  if (seconds.limit > 0) message.set_requested_time_seconds(seconds.limit);
  return message;
}

std::optional<Cost> CostOf(const Ledger& ledger, core::JobIndex job, const db::AttemptCost& attempt,
                           double since_unix_seconds) {
  const double start = attempt.started_unix_seconds;
  const double seen_seconds = attempt.last_seen_unix_seconds.value_or(start) - start;
  bool runs_now = false;
  if (const auto open = ledger.scheduler.attempts().find(job);
      attempt.open && open != ledger.scheduler.attempts().end()) {
    if (open->second.ahead) return std::nullopt;
    runs_now = IsInTouch(ledger, open->second);
  }
  // A gang that has lost a node has figures, but only those of the other nodes.
  const bool reported = !attempt.open && attempt.outcome != db::Outcome::kWorkerLost &&
                        (attempt.seconds > 0 || seen_seconds <= 0);
  const double seconds = std::max(0.0, reported   ? attempt.seconds
                                       : runs_now ? ledger.unix_seconds - start
                                                  : std::max(attempt.seconds, seen_seconds));
  if (start + seconds < since_unix_seconds) return std::nullopt;
  const double counted = std::min(seconds, start + seconds - since_unix_seconds);

  const spec::Settings& needs = ledger.graph().settings(attempt.settings);
  const double node_seconds = counted * needs.nodes;
  Cost cost = {
      .attempts = 1,
      .running_attempts = attempt.open ? 1U : 0U,
      .unreported_attempts = reported || runs_now ? 0U : 1U,
      .gpu = {.requested = node_seconds * needs.gpu * needs.gpu_share / spec::Settings::kWholeGpu},
      .cpu = {.requested = node_seconds * needs.cpu},
      .memory_bytes = {static_cast<double>(attempt.peak_memory_bytes),
                       static_cast<double>(needs.memory_bytes)},
      .seconds = {seconds, static_cast<double>(needs.time_ms) / 1000}};
  if (reported && counted > 0) {
    cost.cpu.measured = cost.cpu.requested;
    cost.cpu.used = attempt.cpu_seconds * (counted / seconds);
  }
  if (cost.gpu.requested > 0 && reported && attempt.gpu_busy_seconds) {
    cost.gpu.measured = cost.gpu.requested;
    cost.gpu.used = *attempt.gpu_busy_seconds * (counted / seconds);
  } else if (cost.gpu.requested > 0) {
    EstimateGpuUse(ledger, job, attempt, cost.gpu);
  }
  if (!attempt.open && CountsAsFailed(attempt.outcome)) {
    cost.failed_attempts = 1;
    cost.gpu.failed = cost.gpu.requested;
    cost.cpu.failed = cost.cpu.requested;
  }
  return cost;
}

}  // namespace cairn::server

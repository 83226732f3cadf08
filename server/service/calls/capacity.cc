// The workers, and the work that waits for more of them.
#include "server/service/calls/calls.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"

namespace cairn::server {
namespace {

void AddWorkers(const Ledger& ledger,
                google::protobuf::RepeatedPtrField<v1::WorkerSummary>& summaries) {
  const core::Cluster& cluster = ledger.scheduler.cluster();
  for (const auto& [id, worker] : cluster.workers()) {
    const core::WorkerOffer& offer = worker.offer;
    v1::WorkerSummary& summary = *summaries.Add();
    summary.set_name(offer.name);
    summary.set_host(offer.host);
    summary.set_state(worker.StateText());
    summary.set_allocation(offer.allocation);
    if (offer.deadline) {
      summary.set_seconds_left(
          std::max(std::chrono::duration<double>(*offer.deadline - ledger.now).count(), 0.0));
    }
    v1::Resources& resources = *summary.mutable_resources();
    resources.set_cpu(offer.cpu);
    resources.set_memory_bytes(offer.memory_bytes);
    for (const std::string& label : offer.labels) resources.add_labels(label);
    for (const core::Gpu& gpu : offer.gpus) {
      v1::Gpu& entry = *resources.add_gpus();
      entry.set_id(gpu.id);
      entry.set_uuid(gpu.uuid);
      entry.set_model(gpu.model);
      entry.set_memory_bytes(gpu.memory_bytes);
      entry.set_exclusive(gpu.exclusive);
      entry.set_unavailable(cluster.cards().WhyUnavailable(gpu, ledger.now));
      entry.set_used_share(static_cast<double>(cluster.cards().UsedShare(worker, gpu)) /
                           core::kWholeGpu);
    }
    summary.set_used_cpu(worker.connected ? std::min(worker.used_cpu, offer.cpu) : worker.used_cpu);
    summary.set_used_memory_bytes(worker.used_memory_bytes);
    for (const auto& [gpu, share] : worker.used_gpus) summary.add_used_gpus(gpu);
    for (const core::JobIndex job : worker.jobs) summary.add_jobs(DisplayName(ledger, job));
  }
}

}  // namespace

absl::Status ListWorkers(Engine& engine, const v1::ListWorkersRequest&,
                         v1::ListWorkersResponse& response) {
  return engine.Read([&](Ledger& ledger) {
    AddWorkers(ledger, *response.mutable_workers());
    return absl::OkStatus();
  });
}

absl::Status GetDemand(Engine& engine, const v1::GetDemandRequest&,
                       v1::GetDemandResponse& response) {
  return engine.Read([&](Ledger& ledger) {
    const core::Cluster& cluster = ledger.scheduler.cluster();
    for (const core::Placer::Backlog& backlog : ledger.scheduler.placer().Backlogs()) {
      const spec::Settings& needs = ledger.graph().settings(backlog.settings);
      v1::Demand& demand = *response.add_demands();
      *demand.mutable_needs() = ToMessage(needs);
      demand.mutable_needs()->set_min_time_seconds(static_cast<double>(needs.LeastTimeMs()) / 1000);
      demand.set_count(backlog.count);
      demand.set_example(DisplayName(ledger, backlog.first));
      if (!cluster.CouldFit(needs)) demand.set_misfit(cluster.ExplainMisfit(needs));
    }
    AddWorkers(ledger, *response.mutable_workers());
    return absl::OkStatus();
  });
}

}  // namespace cairn::server

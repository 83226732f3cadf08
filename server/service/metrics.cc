#include "server/service/metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>
#include <spdlog/spdlog.h>

#include <limits>

#include "absl/strings/str_cat.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"

namespace cairn::server {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Families = std::vector<MetricFamily>;

void AddGauge(Families& families, const std::string& name, const std::string& help, double value) {
  families.push_back({"cairn_" + name, help, MetricType::Gauge, {{.gauge = {value}}}});
}

void AddLabelled(Families& families, MetricFamily family, const std::string& label,
                 const std::map<std::string, double>& values) {
  for (const auto& [text, value] : values) {
    family.metric.push_back({.label = {{label, text}}, .counter = {value}, .gauge = {value}});
  }
  families.push_back(std::move(family));
}

struct Amounts {
  double cpus = 0;
  double gpus = 0;
  double memory_bytes = 0;

  void Add(double more_cpus, double more_gpus, double more_memory_bytes) {
    cpus += more_cpus;
    gpus += more_gpus;
    memory_bytes += more_memory_bytes;
  }

  void AddTo(Families& families, const std::string& name, const std::string& help) const {
    AddGauge(families, name + "_cpus", "CPUs " + help, cpus);
    AddGauge(families, name + "_gpus", "GPUs " + help, gpus);
    AddGauge(families, name + "_memory_bytes", "Memory " + help, memory_bytes);
  }
};

void AddQueue(const Ledger& ledger, Families& families) {
  core::StateCounts counts;
  for (const core::Experiment& experiment : ledger.graph().experiments())
    counts += experiment.counts;
  std::map<std::string, double> by_state;
  for (int i = static_cast<int>(core::State::kWaiting); i <= static_cast<int>(core::State::kHeld);
       ++i) {
    by_state[StateText(static_cast<core::State>(i))] = counts[static_cast<core::State>(i)];
  }
  AddLabelled(families, {"cairn_jobs", "Jobs of all experiments.", MetricType::Gauge}, "state",
              by_state);
  Amounts queued;
  for (const core::Placer::Backlog& backlog : ledger.scheduler.placer().Backlogs()) {
    const spec::Settings& needs = ledger.graph().settings(backlog.settings);
    const double nodes = static_cast<double>(backlog.count) * needs.nodes;
    const double cards = static_cast<double>(needs.gpu) * needs.gpu_share / core::kWholeGpu;
    queued.Add(nodes * needs.cpu, nodes * cards, nodes * needs.memory_bytes);
  }
  queued.AddTo(families, "queued", "that ready jobs need.");
}

void AddWorkers(const Ledger& ledger, Families& families) {
  std::map<std::string, double> by_state = {
      {"active", 0}, {"away", 0}, {"draining", 0}, {"set aside", 0}};
  Amounts offered;
  Amounts used;
  double unavailable_gpus = 0;
  const core::Cluster& cluster = ledger.scheduler.cluster();
  for (const auto& [id, worker] : cluster.workers()) {
    ++by_state[worker.StateText()];
    const core::WorkerOffer& offer = worker.offer;
    offered.Add(offer.cpu, offer.gpus.size(), offer.memory_bytes);
    used.Add(std::min(worker.used_cpu, offer.cpu),
             static_cast<double>(worker.UsedGpuShare()) / core::kWholeGpu,
             std::min(worker.used_memory_bytes, offer.memory_bytes));
    for (const core::Gpu& gpu : offer.gpus) {
      if (!cluster.cards().IsAvailable(gpu, ledger.now)) ++unavailable_gpus;
    }
  }
  AddLabelled(families, {"cairn_workers", "Workers.", MetricType::Gauge}, "state", by_state);
  offered.AddTo(families, "offered", "that workers have.");
  used.AddTo(families, "used", "that running jobs hold.");
  AddGauge(families, "unavailable_gpus", "GPUs that others use, or that are lost or set aside.",
           unavailable_gpus);
}

void AddTally(const Tally& tally, Families& families) {
  std::map<std::string, double> by_outcome;
  for (int i = 1; i <= v1::Outcome_MAX; ++i) {
    const auto counted = tally.attempts.find(static_cast<db::Outcome>(i));
    by_outcome[OutcomeText(static_cast<db::Outcome>(i))] +=
        counted == tally.attempts.end() ? 0 : counted->second;
  }
  AddLabelled(families, {"cairn_attempts_total", "Attempts that have ended.", MetricType::Counter},
              "outcome", by_outcome);
  prometheus::ClientMetric::Histogram latency = {.sample_sum = tally.dispatch_seconds};
  for (size_t i = 0; i < tally.dispatches.size(); ++i) {
    latency.sample_count += tally.dispatches[i];
    latency.bucket.push_back({latency.sample_count, i < Tally::kDispatchBounds.size()
                                                        ? Tally::kDispatchBounds[i]
                                                        : std::numeric_limits<double>::infinity()});
  }
  families.push_back({"cairn_dispatch_latency_seconds",
                      "From the event that lets a job start until it is sent to its worker.",
                      MetricType::Histogram,
                      {{.histogram = std::move(latency)}}});
}

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(Engine& engine) : engine_(engine) {}

  Families Collect() const override {
    Families families;
    const absl::Status read = engine_.Read([&](Ledger& ledger) {
      AddQueue(ledger, families);
      AddWorkers(ledger, families);
      AddTally(engine_.tally(), families);
      return ledger.alarm.empty() ? absl::OkStatus() : absl::UnavailableError("");
    });
    AddGauge(families, "alarm", "1 while the database cannot be written.", read.ok() ? 0 : 1);
    return families;
  }

 private:
  Engine& engine_;
};

class ExposedMetrics final : public Metrics {
 public:
  ExposedMetrics(Engine& engine, const std::string& address)
      : collector_(std::make_shared<Collector>(engine)), exposer_(address) {
    exposer_.RegisterCollectable(collector_);
  }

  int port() const { return exposer_.GetListeningPorts().at(0); }

 private:
  std::shared_ptr<Collector> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Metrics>> Metrics::Serve(Engine& engine, const std::string& host,
                                                        int port) {
  const std::string address = absl::StrCat(host, ":", port);
  absl::Status refused = absl::FailedPreconditionError(absl::StrCat(
      "cannot serve metrics on ", address, "; choose an address of this machine and a free port"));
  if (host.find(',') != std::string::npos) return refused;  // The library would take it for a list.
  try {
    auto metrics = std::make_unique<ExposedMetrics>(engine, address);
    spdlog::info("metrics are at http://{}:{}/metrics", host, metrics->port());
    return metrics;
  } catch (const std::exception&) {
    return refused;
  }
}

}  // namespace cairn::server

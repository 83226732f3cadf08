// Drives the scheduler and a real (in-memory) database through random graphs and faults, in one
// thread and on simulated time. A seed fixes everything: CAIRN_SIM_SEED=N repeats one run,
// and CAIRN_SIM_RUNS=COUNT makes so many from there on.
#include <gtest/gtest.h>

#include <cstdlib>
#include <list>
#include <sstream>

#include "server/core/scheduler.h"
#include "storage/db/database.h"
#include "storage/files/digest.h"
#include "tests/sim/audit.h"
#include "tests/sim/simulated_worker.h"

namespace cairn::sim {
namespace {

using namespace std::chrono_literals;
using core::JobIndex;
using core::State;

constexpr int kMachines = 3;
constexpr int kStepsWithFaults = 1500;
constexpr size_t kGpus = 2;
constexpr int kStepsBetweenRetries = 500;
constexpr int kMostCalmSteps = 60'000;

class Simulation {
 public:
  Simulation(uint64_t seed, Coverage& coverage)
      : chance_(seed), db_(*db::Database::Open(":memory:")), audit_(jobs_, coverage) {
    MakeJobs();
    for (int machine = 0; machine < kMachines; ++machine) hosts_.push_back({NewWorker(machine)});
    // Each run has its own mix of faults, since faults that always come together hide each other.
    for (uint32_t& rarity : rarities_)
      rarity = chance_.OneIn(3) ? 1'000'000 : 30 + chance_.Below(300);
    Restart();
  }

  void Run() {
    for (int step = 0; step < kStepsWithFaults && !testing::Test::HasFailure(); ++step) {
      Harm();
      Step(/*faults=*/true);
    }
    // A failure from before may still be on its way, so a user would retry a few times.
    int steps = 0;
    Calm();
    while (!IsFinished() && !testing::Test::HasFailure()) {
      ASSERT_LT(++steps, kMostCalmSteps) << "the work did not end once the faults had\n" << Dump();
      if (steps % kStepsBetweenRetries == 1) AskForEverything();
      // A card is set aside for an hour, which need not pass step by step.
      if (steps % kStepsBetweenRetries == 0 && HasACardSetAside()) now_ += 1h;
      Step(/*faults=*/false);
    }
    if (testing::Test::HasFailure()) return;
    for (const auto& [id, worker] : scheduler_->cluster().workers()) {
      EXPECT_EQ(worker.used_cpu + worker.used_memory_bytes + worker.used_gpus.size(), 0U);
    }
  }

 private:
  struct Host {
    std::unique_ptr<SimulatedWorker> worker;
    std::shared_ptr<Connection> connection;
    core::Time frozen_until{};
  };

  // Ends the faults that would last: frozen workers, and cards that are taken or broken.
  void Calm() {
    for (Host& host : hosts_) {
      host.frozen_until = {};
      for (size_t gpu = 0; gpu < kGpus; ++gpu) host.worker->SetUnavailable(gpu, false);
    }
    for (Machine& machine : machines_) machine.broken_gpus.clear();
  }

  bool HasACardSetAside() const {
    const core::Cluster& cluster = scheduler_->cluster();
    return std::ranges::any_of(cluster.workers(), [&](const auto& entry) {
      return std::ranges::any_of(entry.second.offer.gpus, [&](const core::Gpu& gpu) {
        return gpu.unavailable.empty() && !cluster.cards().IsAvailable(gpu, now_);
      });
    });
  }

  std::unique_ptr<SimulatedWorker> NewWorker(int machine) {
    core::WorkerOffer offer = {.instance = std::to_string(++instances_),
                               .name = "machine" + std::to_string(machine),
                               .cpu = machine == 0 ? 2U : 4U,
                               .memory_bytes = 100};
    for (const char* gpu : {"0", "1"}) offer.gpus.push_back({gpu, offer.name + gpu});
    offer.gpus[0].exclusive = machine == 0;
    return std::make_unique<SimulatedWorker>(std::move(offer), machines_[machine]);
  }

  void MakeJobs() {
    for (int i = 0; i < 5; ++i) {
      settings_.push_back({.cpu = i == 0 ? 1 : 1 + chance_.Below(2),
                           .memory_bytes = 10 * int64_t{chance_.Below(3)},
                           .gpu = i == 0 ? 0 : chance_.Below(3),
                           .nodes = i < 2 ? 1 : 1 + chance_.Below(kMachines),
                           .retries = chance_.Below(3),
                           .priority = static_cast<int32_t>(chance_.Below(2)),
                           .stage = chance_.OneIn(3)});
      core::Settings& settings = settings_.back();
      if (settings.gpu == 1) settings.gpu_share = 250 * (1 + chance_.Below(4));
      if (chance_.OneIn(2)) settings.staged_inputs = {DigestOf(std::to_string(chance_.Below(3)))};
    }
    for (uint32_t index = 0, count = 5 + chance_.Below(40); index < count; ++index) {
      const std::string name = std::to_string(index);
      const uint32_t settings = chance_.OneIn(2) ? 0 : chance_.Below(settings_.size());
      db::Job job = {
          *core::JobId::FromHex(DigestOf(name)), "command", settings_[settings].nodes, {}, "{}"};
      for (uint32_t uses = index == 0 ? 0 : chance_.Below(3); uses > 0; --uses) {
        job.uses.push_back({chance_.Below(index), chance_.OneIn(3) ? kPart : kWhole});
      }
      // Some take more than they ask for, or more than two of them can have on one machine.
      memory_taken_.push_back(chance_.OneIn(5) ? 15 + chance_.Below(50) : 1);
      jobs_.push_back({name, std::move(job), settings});
    }
  }

  // Experiments are prefixes of one list of jobs, and so share many.
  void Submit(const std::string& name, size_t count) {
    auto next = jobs_.begin();
    scheduler_->Submit({.name = name, .settings = settings_, .job_count = count, .next_job = [&] {
                          return *next++;
                        }});
  }

  void AskForEverything() {
    Submit("all", jobs_.size());
    std::vector<core::Target> targets;
    targets.reserve(jobs_.size());
    for (JobIndex job = 0; job < jobs_.size(); ++job) targets.push_back({job});
    scheduler_->Hold(targets, false);
  }

  bool IsFinished() const {
    const auto all = scheduler_->graph().FindExperiment("all");
    return all && scheduler_->graph().experiments()[*all].counts[State::kDone] == jobs_.size() &&
           scheduler_->attempts().empty() && !pending_ &&
           std::ranges::all_of(hosts_,
                               [](const Host& host) { return host.worker->held().empty(); });
  }

  std::string Dump() const {
    std::ostringstream text;
    for (JobIndex index = 0; index < scheduler_->graph().job_count(); ++index) {
      const core::Job& job = scheduler_->graph().job(index);
      if (job.state == State::kDone) continue;
      text << "job " << index << ": state " << static_cast<int>(job.state) << ", attempt "
           << job.history().last_attempt << ", " << job.ranks << " nodes\n";
    }
    for (const Host& host : hosts_) {
      for (const SimulatedWorker::Held& held : host.worker->held()) {
        text << host.worker->offer().name << " holds attempt " << held.job.key.number << " of job "
             << scheduler_->graph().FindJob(held.job.key.job).value_or(-1) << " in phase "
             << static_cast<int>(held.phase) << "\n";
      }
    }
    return text.str();
  }

  void Steer() {
    if (scheduler_->graph().job_count() == 0) return;
    const std::vector<core::Target> target = {{chance_.Below(scheduler_->graph().job_count())}};
    switch (chance_.Below(6)) {
      case 0:
        scheduler_->Cancel(target);
        break;
      case 1:
        scheduler_->Rerun(target, chance_.OneIn(2));
        break;
      case 2:
        scheduler_->Hold(target, chance_.OneIn(2));
        break;
      case 3:
        scheduler_->LoseOutput(target[0].job, chance_.OneIn(2) ? kPart : kWhole);
        break;
      default:
        scheduler_->Retry(target);
    }
  }

  // Rolls the dice for each mishap, and now and then submits an experiment.
  void Harm() {
    const int machine = static_cast<int>(chance_.Below(kMachines));
    Host& host = hosts_[machine];
    if (chance_.OneIn(60))
      Submit(chance_.OneIn(2) ? "one" : "two", 1 + chance_.Below(jobs_.size()));
    if (chance_.OneIn(rarities_[kSteer] / 4)) Steer();
    if (chance_.OneIn(rarities_[kCrashBeforeCommit])) Restart();
    if (chance_.OneIn(rarities_[kCrashAfterCommit])) {  // The commit's commands are never sent.
      Commit();
      Restart();
    }
    if (chance_.OneIn(rarities_[kBrokenLink] / 2) && host.connection)
      host.connection->broken = true;
    if (chance_.OneIn(rarities_[kFreeze])) host.frozen_until = now_ + 1s * chance_.Below(60);
    if (chance_.OneIn(rarities_[kTakenGpu])) {
      host.worker->SetUnavailable(chance_.Below(kGpus), chance_.OneIn(2));
    }
    if (chance_.OneIn(rarities_[kBrokenGpu] * 4)) {
      machines_[machine].broken_gpus.insert(std::to_string(chance_.Below(kGpus)));
    }
    if (chance_.OneIn(rarities_[kLostWorker])) {
      if (host.connection) host.connection->broken = true;
      host = {NewWorker(machine)};
    }
  }

  void Step(bool faults) {
    now_ += 10ms * chance_.Below(20);
    for (Host& host : hosts_) {
      if (now_ >= host.frozen_until) StepHost(host, faults);
    }
    for (auto entry = connections_.begin(); entry != connections_.end();) {
      Connection& connection = **entry;
      for (; !connection.requests.empty() && !chance_.OneIn(3); connection.requests.pop_front()) {
        Deliver(connection, connection.requests.front());
      }
      const bool noticed = connection.broken && chance_.OneIn(5);
      if (noticed && connection.known_as != 0) scheduler_->Disconnect(connection.known_as, now_);
      entry = noticed ? connections_.erase(entry) : std::next(entry);
    }
    pending_ = chance_.OneIn(3);  // Batches come in all sizes.
    if (!pending_) CarryOut(Commit());
    audit_.CheckSeats(*scheduler_);
  }

  void StepHost(Host& host, bool faults) {
    if (host.connection == nullptr || (host.connection->broken && chance_.OneIn(4))) {
      host.connection = connections_.emplace_back(std::make_shared<Connection>());
      host.worker->Greet(*host.connection);
    }
    Connection& connection = *host.connection;
    for (; !connection.responses.empty() && !chance_.OneIn(3); connection.responses.pop_front()) {
      host.worker->Obey(connection.responses.front());
    }
    if (const auto started = host.worker->Work(chance_, faults)) audit_.NoteLaunch(*started);
    if (!connection.broken) host.worker->Speak(connection);
  }

  // As server/service/engine/worker_desk.cc does it.
  void Deliver(Connection& connection, const Request& request) {
    if (const auto* hello = std::get_if<Hello>(&request)) {
      const core::WorkerId id = scheduler_->Join(hello->offer, hello->held, false, now_);
      if (id != 0) Drop(id);
      connection.known_as = id;
    }
    if (connection.known_as == 0) return;
    scheduler_->Renew(connection.known_as, now_);
    if (const auto* report = std::get_if<core::Report>(&request)) {
      scheduler_->Receive(connection.known_as, *report, now_);
    } else if (const auto* gpu = std::get_if<GpuNews>(&request)) {
      scheduler_->NoteGpu(connection.known_as, gpu->id, gpu->unavailable);
    } else if (const auto* staged = std::get_if<Staged>(&request)) {
      scheduler_->NoteStaged(connection.known_as, staged->fingerprints);
    }
  }

  void Drop(core::WorkerId worker) {
    for (const auto& connection : connections_) {
      if (connection->known_as != worker) continue;
      connection->known_as = 0;
      connection->broken = true;
    }
  }

  std::vector<core::Command> Commit() {
    scheduler_->Dispatch(now_);
    core::Effects effects = scheduler_->TakeEffects();
    scheduler_->TakeTransitions();
    for (const db::Change& change : effects.changes) audit_.Follow(change);
    audit_.CheckNewPlacements(*scheduler_, effects.changes);
    const bool changed = !effects.changes.empty();
    db_->Apply(std::move(effects.changes), 0);
    const absl::Status committed = db_->Commit();
    EXPECT_TRUE(committed.ok()) << committed;
    if (changed && chance_.OneIn(10)) {
      CheckAgainstDatabase();
      CheckIndexes(scheduler_->cluster());
    }
    return effects.commands;
  }

  // As server/service/engine/assignment.cc does it.
  Assignment AssignmentOf(const core::Attempt& attempt, const core::Command& start) const {
    const core::Graph& graph = scheduler_->graph();
    const db::Attempt& record = attempt.record;
    core::Settings needs = graph.settings(record.settings);
    if (graph.settings(graph.job(record.job).requested).memory_bytes == 0) needs.memory_bytes = 0;
    return {start.key,
            start.node,
            std::move(needs),
            record.places[start.node].gpus,
            attempt.ahead,
            StagedFor(graph, record),
            memory_taken_[record.job]};
  }

  void CarryOut(const std::vector<core::Command>& commands) {
    using Type = core::Command::Type;
    std::map<core::WorkerId, Response> outgoing;
    for (const core::Command& command : commands) {
      Response& response = outgoing[command.worker];
      if (command.type == Type::kDismiss) Drop(command.worker);
      if (command.type == Type::kStop || command.type == Type::kPreempt)
        response.stop.push_back(command.key);
      if (command.type == Type::kDropAcknowledgements) response.acknowledged.clear();
      if (command.type == Type::kAcknowledge) response.acknowledged.push_back(command.key);
      const core::Attempt* attempt = scheduler_->Current(command.worker, command.key);
      if (command.type != Type::kStart || attempt == nullptr) continue;
      if (attempt->stopping) {
        scheduler_->Abandon(command.worker, command.key, {core::Outcome::kReturned});
        continue;
      }
      response.assignments.push_back(AssignmentOf(*attempt, command));
    }
    for (const auto& connection : connections_) {
      if (connection->broken || !outgoing.contains(connection->known_as)) continue;
      connection->responses.push_back(outgoing[connection->known_as]);
    }
  }

  void Restart() {
    for (const auto& connection : connections_) connection->broken = true;
    connections_.clear();
    scheduler_ = std::make_unique<core::Scheduler>(*db_->Load(), core::Policy{}, now_);
  }

  // What was updated step by step must equal what follows from the database.
  void CheckAgainstDatabase() {
    const core::Scheduler loaded(*db_->Load(), core::Policy{}, now_);
    const core::Graph& graph = scheduler_->graph();
    ASSERT_EQ(loaded.graph().job_count(), graph.job_count());
    for (JobIndex job = 0; job < graph.job_count(); ++job) {
      EXPECT_EQ(loaded.graph().job(job).state, graph.job(job).state) << "job " << job;
      EXPECT_EQ(loaded.graph().job(job).history().losses, graph.job(job).history().losses);
    }
    for (const auto& [job, attempt] : scheduler_->attempts()) {
      EXPECT_EQ(loaded.attempts().at(job).record.experiment, attempt.record.experiment);
    }
    for (size_t index = 0; index < graph.experiments().size(); ++index) {
      EXPECT_TRUE(loaded.graph().experiments()[index].counts == graph.experiments()[index].counts);
    }
    const auto unedited = [](db::SourcesIndex) { return false; };
    EXPECT_EQ(loaded.graph().FindStale({}, unedited), graph.FindStale({}, unedited));
  }

  Chance chance_;
  enum Mishap {
    kSteer,
    kCrashBeforeCommit,
    kCrashAfterCommit,
    kBrokenLink,
    kFreeze,
    kLostWorker,
    kTakenGpu,
    kBrokenGpu,
    kMishaps
  };
  std::array<uint32_t, kMishaps> rarities_{};  // A mishap comes about once in so many steps.
  core::Time now_{};
  std::vector<core::Settings> settings_;
  std::deque<core::Submission::Entry> jobs_;  // In the order of their indexes in the scheduler.
  std::vector<int64_t> memory_taken_;         // By job.
  std::unique_ptr<db::Database> db_;
  std::unique_ptr<core::Scheduler> scheduler_;
  bool pending_ = false;  // The last step's events are not committed yet.
  std::array<Machine, kMachines> machines_;
  std::vector<Host> hosts_;
  int instances_ = 0;
  std::list<std::shared_ptr<Connection>> connections_;
  Audit audit_;
};

uint64_t NumberIn(const char* variable, uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : std::strtoull(text, nullptr, 10);
}

TEST(Simulation, KeepsItsPromisesThroughRandomFaults) {
  const uint64_t first = NumberIn("CAIRN_SIM_SEED", 0);
  const uint64_t runs =
      NumberIn("CAIRN_SIM_RUNS", std::getenv("CAIRN_SIM_SEED") == nullptr ? 500 : 1);
  Coverage coverage;
  for (uint64_t seed = first; seed < first + runs && !HasFailure(); ++seed) {
    SCOPED_TRACE("CAIRN_SIM_SEED=" + std::to_string(seed));
    EXPECT_NO_THROW(Simulation(seed, coverage).Run());
  }
  if (runs < 100 || HasFailure()) return;
  EXPECT_GT(coverage.shared_cards, runs);
  EXPECT_GT(coverage.staged_placements, runs / 10);
  EXPECT_GT(coverage.memory_kills, runs);
  EXPECT_GT(coverage.gpu_faults, runs / 10);
}

// A report and its worker's next hello fall into one batch, and then the server dies.
TEST(Simulation, AnAcknowledgementForAnOldConnectionLosesNoReport) {
  Coverage coverage;
  Simulation(12997, coverage).Run();
}

}  // namespace
}  // namespace cairn::sim

// The worker's connection to its server. One thread reads from it, and another writes to it.
#include "worker/agent/agent.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <condition_variable>

#include "base/status.h"
#include "base/units.h"
#include "cairn/v1/worker.grpc.pb.h"
#include "proto/workspace/channel.h"
#include "storage/files/random_hex.h"
#include "worker/agent/cluster/allocation.h"
#include "worker/agent/common/ending.h"
#include "worker/agent/common/hooks_library.h"
#include "worker/agent/launch/prepare.h"
#include "worker/agent/pool.h"
#include "worker/agent/resources.h"
#include "worker/agent/supervisor/memory_group.h"

namespace cairn::worker {
namespace {

using namespace std::chrono_literals;
using Stream = grpc::ClientReaderWriter<v1::WorkRequest, v1::WorkResponse>;

// How long a stopped worker tries to tell the server, once its jobs have had their grace.
constexpr auto kFarewell = 3s;

constexpr double kCentury = 3e9;

Clock::duration Seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::clamp(seconds, -kCentury, kCentury)));
}

std::string DelegatedGroup() {
  std::string group = supervisor::OwnGroup();
  return supervisor::Delegate(group) ? group : "";
}

class RunningAgent final : public Agent {
 public:
  RunningAgent(const Workspace& workspace, const Options& options, const v1::Resources& resources,
               size_t most_jobs)
      : workspace_(workspace),
        worker_{options, workspace.store(), InheritedEnvironment(), DelegatedGroup(),
                InputChecker(workspace.store())},
        pool_(worker_, resources, most_jobs) {
    hello_.set_instance(RandomHex(8));
    hello_.set_name(options.name.empty() ? HostName() : options.name);
    hello_.set_host(HostName());
    hello_.set_allocation(options.allocation);
    hello_.set_idle_seconds(options.idle_seconds);
    if (options.seconds_left) {
      const Clock::duration span =
          Seconds(*options.seconds_left - options.grace_seconds) - kFarewell;
      hello_.set_span_seconds(std::chrono::duration<double>(span).count());
      deadline_ = Clock::now() + span;
    }
    hello_.set_embedded(options.embedded);
    hello_.set_workspace_path(workspace.root().native());
    *hello_.mutable_resources() = resources;
    worker_.gpus.Start(options, resources, [this] { worker_.mailbox.Nudge(); });
  }

  ~RunningAgent() override { worker_.giving_up = true; }

  absl::Status Run() override {
    const std::jthread memory_guard = worker_.memory_guard.Start();
    std::jthread alarm;
    if (deadline_)
      alarm = std::jthread([this](const std::stop_token& over) { AwaitDeadline(over); });
    std::string last_problem;
    Clock::time_point last_in_use = Clock::now();
    for (Clock::duration pause = 5ms; !IsFinished(/*connected=*/false);) {
      welcomed_ = false;
      absl::Status ended = RunConnection();
      if (absl::IsFailedPrecondition(ended) || absl::IsInvalidArgument(ended) ||
          absl::IsUnauthenticated(ended)) {
        // Jobs may have run for days; a server that refuses us now may be put right.
        if (worker_.mailbox.IsEmpty()) return ended;
      }
      if (IsFinished(/*connected=*/false)) break;
      if (welcomed_ || !worker_.mailbox.IsEmpty()) last_in_use = Clock::now();
      // While the worker is connected, the server decides when it has been idle for too long.
      if (const double limit = worker_.options.idle_seconds;
          limit > 0 && Clock::now() - last_in_use > Seconds(limit)) {
        return WithContext(ended, absl::StrCat("found no server for ", FormatSeconds(limit)));
      }
      const std::string problem = welcomed_ ? "the connection ended" : std::string(ended.message());
      if (std::exchange(last_problem, problem) != problem)
        spdlog::info("waiting for the server: {}", problem);
      pause = welcomed_ ? 20ms : std::min<Clock::duration>(2 * pause, 250ms);
      std::this_thread::sleep_for(pause);
    }
    return absl::OkStatus();
  }

  void Stop() override {
    worker_.signalled = true;
    const bool again = stop_requested_.exchange(true);
    if (again && !worker_.options.allocation.empty()) return;
    Shut(MakeEnding(v1::OUTCOME_PREEMPTED, "its worker was stopped"),
         again ? 0 : worker_.options.grace_seconds);
  }

 private:
  void Shut(const v1::Ending& ending, double grace) {
    give_up_at_ = Clock::now() + Seconds(grace) + kFarewell;
    draining_ = true;
    pool_.Shut(ending, grace);
    worker_.mailbox.Nudge();
  }

  void AwaitDeadline(const std::stop_token& over) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_until(lock, over, *deadline_, [] { return false; });
    if (over.stop_requested() || stop_requested_.exchange(true)) return;
    spdlog::info("the allocation is about to end; jobs have {} to save their state",
                 FormatSeconds(worker_.options.grace_seconds));
    v1::Ending ending = MakeEnding(v1::OUTCOME_PREEMPTED, "its allocation was about to end");
    ending.set_at_deadline(true);
    Shut(ending, worker_.options.grace_seconds);
  }

  bool IsFinished(bool connected) {
    if (draining_ && worker_.mailbox.IsEmpty()) return true;
    if (!stop_requested_) return false;
    if (!connected && pool_.IsIdle())
      give_up_at_ = std::min(give_up_at_.load(), Clock::now() + kFarewell);
    return Clock::now() >= give_up_at_.load();
  }

  // One connection, until it ends.
  absl::Status RunConnection() {
    CAIRN_ASSIGN_OR_RETURN(const std::optional<Endpoint> given,
                           worker_.options.embedded ? std::nullopt : EndpointFromEnvironment());
    CAIRN_ASSIGN_OR_RETURN(const Endpoint endpoint, given ? *given : ReadEndpoint(workspace_));
    CAIRN_ASSIGN_OR_RETURN(const Connection connection, Dial(endpoint));
    worker_.server_is_local = IsLoopback(endpoint.address);
    grpc::ClientContext context;
    connection.Authorize(context);
    const auto stub = v1::WorkerService::NewStub(connection.channel);
    const std::unique_ptr<Stream> stream = stub->Work(&context);

    hello_.set_connection(hello_.connection() + 1);
    v1::WorkRequest greeting;
    v1::Hello& hello = *greeting.mutable_hello() = hello_;
    hello.set_workspace_identity(ReadSecret(workspace_.identity_file()).value_or(""));
    hello.set_draining(draining_);
    if (deadline_) {
      hello.set_seconds_left(std::chrono::duration<double>(*deadline_ - Clock::now()).count());
    }
    worker_.gpus.Describe(*hello.mutable_resources());
    worker_.mailbox.Reopen(hello);
    worker_.scratch.AddKeys(greeting);
    std::atomic<bool> hung_up = false;
    std::thread sender([&] {
      if (stream->Write(greeting)) SendMessages(*stream, hung_up, hello.draining());
      if (IsFinished(/*connected=*/true)) context.TryCancel();
    });
    for (v1::WorkResponse message; stream->Read(&message);) HandleMessage(message);
    hung_up = true;
    worker_.mailbox.Nudge();
    sender.join();
    return FromGrpc(stream->Finish());
  }

  void SendMessages(Stream& stream, const std::atomic<bool>& hung_up, bool said_leaving) {
    Clock::time_point last_sent = Clock::now();
    while (!hung_up && !IsFinished(/*connected=*/true)) {
      const Clock::time_point renewal = last_sent + lease_.load() / 4;
      const Clock::time_point overdue = pool_.ReturnOverdue();
      watching_backlog_ = overdue != Clock::time_point::max();
      v1::WorkRequest message;
      worker_.mailbox.Collect(std::min({renewal, overdue, give_up_at_.load()}), message);
      if (worker_.allocation_is_ending) draining_ = true;
      message.set_leaving(draining_ && !std::exchange(said_leaving, true));
      worker_.scratch.AddKeys(message);
      // This comes after the reports are collected. So a job that was handed back for an
      // unavailable GPU never reaches the server ahead of the news of that GPU.
      worker_.gpus.TakeChanges(message);
      const bool has_news =
          !message.reports().empty() || !message.gpus().empty() || message.has_staged();
      if (!has_news && !message.leaving() && Clock::now() < renewal) continue;
      if (!stream.Write(message)) return;
      last_sent = Clock::now();
    }
  }

  // The order matters. An attempt must know that it is stopped before it sees an acknowledgement,
  // which then means that its report was refused. And an acknowledgement frees a key that an
  // assignment in the same message may use again.
  void HandleMessage(v1::WorkResponse& message) {
    if (message.has_welcome()) {
      lease_ = Seconds(message.welcome().lease_seconds());
      welcomed_ = true;
      spdlog::info("joined as {}", message.welcome().name());
    }
    for (const v1::AttemptKey& key : message.stop()) {
      pool_.Stop(KeyOf(key),
                 /*preempted=*/std::ranges::count(message.preempted(), KeyOf(key), KeyOf) > 0);
    }
    for (const v1::AttemptKey& key : message.acknowledged())
      worker_.mailbox.Acknowledge(KeyOf(key));
    bool may_stall = false;
    for (v1::Assignment& job : *message.mutable_assignments()) {
      may_stall = pool_.Accept(std::move(job)) || may_stall;
    }
    if (message.drain()) draining_ = true;
    if (message.has_welcome() || draining_ || (may_stall && !watching_backlog_))
      worker_.mailbox.Nudge();
  }

  const Workspace workspace_;
  WorkerState worker_;
  Pool pool_;
  v1::Hello hello_;
  std::optional<Clock::time_point> deadline_;  // When jobs are told to stop.
  bool welcomed_ = false;
  std::atomic<Clock::duration> lease_ = Clock::duration(4s);
  std::atomic<bool> draining_ = false;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<bool> watching_backlog_ = false;
  std::atomic<Clock::time_point> give_up_at_ = Clock::time_point::max();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Agent>> Agent::Create(const Workspace& workspace, Options options) {
  KeepWithinAllocation(options);
  if (options.seconds_left && Seconds(*options.seconds_left - options.grace_seconds) <= kFarewell) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the allocation ends in ", FormatSeconds(std::max(*options.seconds_left, 0.0)),
        ", which leaves jobs no time before their grace of ", FormatSeconds(options.grace_seconds),
        "; ask for a longer one, or lower --grace"));
  }
  if (options.seconds_left > kCentury) options.seconds_left.reset();
  const fs::path supervisor = ProgramFolder() / "cairn-supervisor";
  if (access(supervisor.c_str(), X_OK) != 0) {
    return absl::FailedPreconditionError(
        absl::StrCat(supervisor.native(), " is missing; build or install cairn whole"));
  }
  CAIRN_RETURN_IF_ERROR(CheckHooks());
  CAIRN_ASSIGN_OR_RETURN(const v1::Resources resources, FindResources(options));
  CAIRN_ASSIGN_OR_RETURN(const size_t most_jobs, SecureFilesForJobs(resources.cpu()));
  return std::make_unique<RunningAgent>(workspace, options, resources, most_jobs);
}

}  // namespace cairn::worker

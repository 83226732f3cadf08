// The worker's connection to its server.
#include "worker/agent/agent.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <condition_variable>

#include "base/status.h"
#include "base/units.h"
#include "cairn/v1/worker.grpc.pb.h"
#include "proto/workspace/channel.h"
#include "storage/files/digest.h"
#include "worker/agent/allocation.h"
#include "worker/agent/cluster/memory_guard.h"
#include "worker/agent/hooks.h"
#include "worker/agent/launch.h"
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
        site_{options, workspace.store(), InheritedEnvironment(), DelegatedGroup(),
              InputChecker(workspace.store())},
        pool_(site_, resources, most_jobs) {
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
    site_.gpus.Start(options, resources, [this] { site_.mailbox.Nudge(); });
  }

  ~RunningAgent() override { site_.giving_up = true; }

  absl::Status Run() override {
    const std::jthread memory_guard = StartMemoryGuard();
    std::jthread alarm;
    if (deadline_)
      alarm = std::jthread([this](const std::stop_token& over) { AwaitDeadline(over); });
    std::string last_problem;
    Clock::time_point last_of_use = Clock::now();
    for (Clock::duration pause = 5ms; !IsFinished(/*connected=*/false);) {
      welcomed_ = false;
      absl::Status ended = Converse();
      if (absl::IsFailedPrecondition(ended) || absl::IsInvalidArgument(ended) ||
          absl::IsUnauthenticated(ended)) {
        // Jobs may have run for days; a server that refuses us now may be put right.
        if (site_.mailbox.IsEmpty()) return ended;
      }
      if (IsFinished(/*connected=*/false)) break;
      if (welcomed_ || !site_.mailbox.IsEmpty()) last_of_use = Clock::now();
      // With a server, it is the server that says when to leave.
      if (const double limit = site_.options.idle_seconds;
          limit > 0 && Clock::now() - last_of_use > Seconds(limit)) {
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
    site_.signalled = true;
    const bool again = stop_requested_.exchange(true);
    if (again && !site_.options.allocation.empty()) return;
    Shut(MakeEnding(v1::OUTCOME_PREEMPTED, "its worker was stopped"),
         again ? 0 : site_.options.grace_seconds);
  }

 private:
  void Shut(const v1::Ending& ending, double grace) {
    give_up_at_ = Clock::now() + Seconds(grace) + kFarewell;
    draining_ = true;
    pool_.Shut(ending, grace);
    site_.mailbox.Nudge();
  }

  void AwaitDeadline(const std::stop_token& over) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_until(lock, over, *deadline_, [] { return false; });
    if (over.stop_requested() || stop_requested_.exchange(true)) return;
    spdlog::info("the allocation is about to end; jobs have {} to save their state",
                 FormatSeconds(site_.options.grace_seconds));
    v1::Ending ending = MakeEnding(v1::OUTCOME_PREEMPTED, "its allocation was about to end");
    ending.set_at_deadline(true);
    Shut(ending, site_.options.grace_seconds);
  }

  bool IsFinished(bool connected) {
    if (draining_ && site_.mailbox.IsEmpty()) return true;
    if (!stop_requested_) return false;
    if (!connected && pool_.IsIdle())
      give_up_at_ = std::min(give_up_at_.load(), Clock::now() + kFarewell);
    return Clock::now() >= give_up_at_.load();
  }

  // One connection, until it ends.
  absl::Status Converse() {
    CAIRN_ASSIGN_OR_RETURN(const std::optional<Endpoint> given,
                           site_.options.embedded ? std::nullopt : EndpointFromEnvironment());
    CAIRN_ASSIGN_OR_RETURN(const Endpoint endpoint, given ? *given : ReadEndpoint(workspace_));
    CAIRN_ASSIGN_OR_RETURN(const Connection connection, Dial(endpoint));
    site_.server_is_local = IsLoopback(endpoint.address);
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
    site_.gpus.Describe(*hello.mutable_resources());
    site_.mailbox.Reopen(hello);
    site_.scratch.AddKeys(greeting);
    std::atomic<bool> hung_up = false;
    std::thread speaker([&] {
      if (stream->Write(greeting)) Speak(*stream, hung_up, hello.draining());
      if (IsFinished(/*connected=*/true)) context.TryCancel();
    });
    for (v1::WorkResponse message; stream->Read(&message);) Obey(message);
    hung_up = true;
    site_.mailbox.Nudge();
    speaker.join();
    return FromGrpc(stream->Finish());
  }

  void Speak(Stream& stream, const std::atomic<bool>& hung_up, bool said_leaving) {
    Clock::time_point last_word = Clock::now();
    while (!hung_up && !IsFinished(/*connected=*/true)) {
      const Clock::time_point renewal = last_word + lease_.load() / 4;
      const Clock::time_point overdue = pool_.ReturnOverdue();
      watching_backlog_ = overdue != Clock::time_point::max();
      v1::WorkRequest message;
      site_.mailbox.Collect(std::min({renewal, overdue, give_up_at_.load()}), message);
      if (site_.too_short_for_jobs) draining_ = true;
      message.set_leaving(draining_ && !std::exchange(said_leaving, true));
      site_.scratch.AddKeys(message);
      // After the reports, so that a job that came back from a card never arrives ahead of the
      // reason.
      site_.gpus.TakeChanges(message);
      const bool has_news =
          !message.reports().empty() || !message.gpus().empty() || message.has_staged();
      if (!has_news && !message.leaving() && Clock::now() < renewal) continue;
      if (!stream.Write(message)) return;
      last_word = Clock::now();
    }
  }

  // In this order: a stop marks an acknowledgement as a refusal, and an acknowledgement frees a key
  // that an assignment may use again.
  void Obey(v1::WorkResponse& message) {
    if (message.has_welcome()) {
      lease_ = Seconds(message.welcome().lease_seconds());
      welcomed_ = true;
      spdlog::info("joined as {}", message.welcome().name());
    }
    for (const v1::AttemptKey& key : message.stop()) {
      pool_.Stop(KeyOf(key),
                 /*preempted=*/std::ranges::count(message.preempted(), KeyOf(key), KeyOf) > 0);
    }
    for (const v1::AttemptKey& key : message.acknowledged()) site_.mailbox.Acknowledge(KeyOf(key));
    bool may_stall = false;
    for (v1::Assignment& job : *message.mutable_assignments()) {
      may_stall = pool_.Accept(std::move(job)) || may_stall;
    }
    if (message.drain()) draining_ = true;
    if (message.has_welcome() || draining_ || (may_stall && !watching_backlog_))
      site_.mailbox.Nudge();
  }

  const Workspace workspace_;
  Site site_;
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

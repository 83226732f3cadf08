#include "worker/agent/attempt.h"

#include <poll.h>
#include <sys/inotify.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <thread>

#include "base/environment.h"
#include "base/status.h"
#include "worker/agent/cluster/gang_network.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/common/ending.h"
#include "worker/agent/launch/prepare.h"
#include "worker/agent/results/verdict.h"

namespace cairn::worker {
namespace {

using namespace std::chrono_literals;
using supervisor::Order;
using supervisor::Result;

// Events are passed on at most this often, and not at all while a job is younger than this: most
// of the cost of a brief job would be to watch it.
constexpr int kEventPeriodMs = 25;
// How often events are polled for if inotify has no watch to give, or the server is slow to answer.
constexpr int kLookAgainMs = 200;
// The list of files that a job runs is read often while it starts, and later only this often.
constexpr int kLongestSourcePeriodMs = 2000;
// How soon a job hears of what was seen of its GPUs.
constexpr int kGpuPeriodMs = 500;
// How soon a job's first `srun` goes on once its sentinel has started.
constexpr int kSentinelPeriodMs = 10;
// How many points and outputs one report takes. Further events wait in their file.
constexpr int kMostInReport = 50'000;

// At most a century, since the supervisor's clock counts nanoseconds in 64 bits.
int64_t Milliseconds(double seconds) { return std::llround(std::min(seconds, 3e9) * 1000); }

bool HasNews(const v1::Report& report) {
  return report.has_progress() || report.has_resume() ||
         report.points_size() + report.published_size() > 0;
}

// Waits for the first of these to be readable, and returns whether `socket` is.
bool Await(int socket, int changes, int timeout_ms) {
  std::array<pollfd, 2> sources = {{{socket, POLLIN}, {changes, POLLIN}}};
  poll(sources.data(), sources.size(), timeout_ms);
  if (std::array<char, 4096> notices; sources[1].revents != 0) {
    [[maybe_unused]] const ssize_t ignored = read(changes, notices.data(), notices.size());
  }
  return sources[0].revents != 0;
}

}  // namespace

Attempt::Attempt(WorkerState& worker, v1::Assignment job)
    : worker_(worker),
      job_(std::move(job)),
      key_(KeyOf(job_.key())),
      keeper_(worker.store, job_),
      report_(NewReport()) {}

v1::Report Attempt::NewReport() const {
  v1::Report report;
  *report.mutable_key() = job_.key();
  return report;
}

void Attempt::Stop(const v1::Ending& ending, double grace_seconds) {
  const std::lock_guard lock(mutex_);
  if (!stop_) stop_ = ending;
  stopped_.notify_all();
  if (socket_ >= 0)
    Send(socket_, Order{{.type = Order::Type::kStop, .grace_ms = Milliseconds(grace_seconds)}});
}

std::optional<v1::Ending> Attempt::StopRequest() {
  const std::lock_guard lock(mutex_);
  return stop_;
}

// Returns whether the attempt has been told to stop, after waiting for that for at most `time`.
bool Attempt::AwaitStop(std::chrono::duration<double> time) {
  std::unique_lock lock(mutex_);
  return stop_ || (time > 0s && stopped_.wait_for(lock, time, [&] { return stop_.has_value(); }));
}

v1::Report Attempt::Run(std::unique_ptr<SupervisorLink>& link) {
  v1::Ending ending = RunToEnding(link);
  if (gpus_) std::exchange(gpus_, nullptr)->Complete(ending);
  if (ending.outcome() != v1::OUTCOME_SUCCEEDED) report_.clear_outputs();
  AddSources();
  sources_.reset();
  stager_.reset();
  DropResumeCopy(worker_.store, job_);
  sentinel_.reset();
  events_.reset();
  ending.set_failed_rank(std::max(ending.failed_rank(), FirstRank(job_)));
  *report_.mutable_ending() = std::move(ending);
  return std::move(report_);
}

v1::Ending Attempt::RunToEnding(std::unique_ptr<SupervisorLink>& link) {
  if (const std::optional<v1::Ending> problem = CheckInputs()) {
    return StopRequest() ? MakeEnding(v1::OUTCOME_RETURNED, "") : *problem;
  }
  if (const absl::Status launched = Launch(link); !launched.ok())
    return aborted_ ? *aborted_ : NotLaunched(launched);
  const std::optional<Result> result = Supervise(*link);
  {
    const std::lock_guard lock(mutex_);
    socket_ = -1;
  }
  // A supervisor would report its one SIGTERM with every later job too.
  if (!result || result->got_sigterm != 0) link.reset();
  if (result && result->reason == Result::Reason::kNotStarted) {
    return NotLaunched(LaunchError(result->error, program_));
  }
  DrainEvents();
  if (!result) {
    return StopRequest().value_or(MakeEnding(v1::OUTCOME_WORKER_LOST, "its supervisor was killed"));
  }
  v1::Ending ending = Judge(*result);
  ending.set_seconds(result->seconds);
  ending.set_cpu_seconds(result->cpu_seconds);
  ending.set_peak_memory_bytes(result->peak_memory_bytes);
  return ending;
}

// What the worker has seen goes before the exit status. Outputs are collected only if nothing
// speaks against a success.
v1::Ending Attempt::Judge(const Result& result) {
  v1::Ending by_status =
      JudgeResult(result, job_, worker_.store, !worker_.options.allocation.empty());
  if (aborted_) return *aborted_;
  if (WantsLongerAllocation(result)) {
    worker_.allocation_is_ending = true;
    return MakeEnding(v1::OUTCOME_PREEMPTED, "it stopped to go on in an allocation with more time");
  }
  if (EndedWithWorker(result) || result.reason == Result::Reason::kStopped)
    return StopRequest().value_or(by_status);
  // Slurm signals one step after another, so this comes after EndedWithWorker's wait.
  if (sentinel_ && result.reason == Result::Reason::kExited) {
    if (const std::optional<v1::Ending> signalled = sentinel_->EndingIfSignalled())
      return StopRequest().value_or(*signalled);
  }
  if (by_status.outcome() == v1::OUTCOME_ERROR) return StopRequest().value_or(by_status);
  if (by_status.outcome() != v1::OUTCOME_SUCCEEDED) return by_status;
  if (const std::optional<v1::Ending> changed = CheckInputsAgain()) return *changed;
  const absl::Status collected = CollectOutputs();
  return collected.ok() ? by_status : MakeEnding(v1::OUTCOME_ERROR, collected.message());
}

// Slurm ends an allocation by signalling each of its processes, as systemd does with a service, so
// a job can be gone before its worker has heard. It has then neither failed nor, if it saved its
// state and exited with 0, finished.
bool Attempt::EndedWithWorker(const Result& result) {
  if (result.reason != Result::Reason::kExited) return false;
  const bool has_steps = sentinel_ && sentinel_->is_in_place();
  // Under `cairn run` the options name no allocation, even inside one.
  const bool in_allocation = has_steps || !EnvironmentVariable("SLURM_JOB_ID").empty();
  std::chrono::duration<double> patience = 250ms;
  if (result.got_sigterm != 0) {
    patience = 5s;
  } else if (!in_allocation) {
    return false;
  } else if (result.wait_status != 0) {
    patience = 1s;
  } else if (!has_steps) {
    patience = std::min(patience, std::chrono::duration<double>(result.seconds / 10));
  }
  return AwaitStop(patience) && worker_.signalled;
}

// RETURNN interrupts itself when Slurm leaves no time for another epoch. That counts only if the
// job has saved a state in this attempt, so that none takes one allocation after another in vain.
bool Attempt::WantsLongerAllocation(const Result& result) const {
  const int status = result.wait_status;
  return !worker_.options.allocation.empty() && result.reason == Result::Reason::kExited &&
         (WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128) == SIGINT &&
         (report_.has_resume() || !posted_resume_path_.empty());
}

std::optional<v1::Ending> Attempt::CheckInputs() {
  const auto deadline =
      Clock::now() + std::chrono::milliseconds(Milliseconds(worker_.options.file_wait_seconds));
  return worker_.inputs.Check(job_, sightings_,
                              [&] { return Clock::now() < deadline && !AwaitStop(200ms); });
}

absl::Status Attempt::Launch(std::unique_ptr<SupervisorLink>& link) {
  // An idle supervisor has nothing to say, so a readable socket means that it has died.
  if (link != nullptr && Await(link->socket(), -1, 0)) link.reset();
  if (link == nullptr) {
    CAIRN_ASSIGN_OR_RETURN(link, SupervisorLink::Start(worker_.environment, worker_.parent_group));
  }
  const bool leads_gang = job_.ranks() > 1 && job_.node() == 0;
  if (leads_gang) {
    CAIRN_ASSIGN_OR_RETURN(const uint32_t port, FindFreePort());
    job_.set_master_port(port);
    job_.set_master_address(
        !worker_.options.address.empty() ? worker_.options.address
        : job_.needs().nodes() == 1
            ? "127.0.0.1"
            : FindOwnAddress(Workspace(worker_.store.parent_path()), worker_.server_is_local));
  }
  if (StagesAnything(job_)) {
    stager_.emplace(worker_.scratch, worker_.mailbox, worker_.store, job_);
    aborted_ = stager_->Run([this](std::chrono::milliseconds time) { return !AwaitStop(time); });
    if (aborted_) return absl::AbortedError("");
  }
  // After staging, which may have taken long enough for somebody else to start on a card.
  if (!job_.gpus().empty()) {
    gpus_ = worker_.gpus.Admit(job_);
    if (!gpus_) aborted_ = MakeEnding(v1::OUTCOME_RETURNED, "");
    if (aborted_) return absl::AbortedError("");
  }
  // Only rank 0 has to write a log or events, so the limit on silence holds only on its node.
  Order order = {{.grace_ms = Milliseconds(worker_.options.grace_seconds),
                  .time_ms = Milliseconds(job_.needs().time_seconds()),
                  .silence_ms = job_.node() == 0 ? Milliseconds(job_.needs().silence_seconds()) : 0,
                  .memory_bytes = static_cast<int64_t>(job_.needs().memory_bytes()),
                  .inherits_environment = job_.environment().empty()}};
  CAIRN_ASSIGN_OR_RETURN(
      order.processes,
      Prepare(worker_.store, job_, {}, stager_ ? stager_->local_copies() : LocalCopies()));
  program_ = order.processes[0].argv[0];
  if (MayMissNotice(job_)) {
    sentinel_.emplace(job_, StepMarkFile(worker_.store, job_), worker_.options,
                      worker_.allocation_is_ending, [this](std::chrono::seconds time) {
                        return AwaitStop(time) ? StopRequest() : std::nullopt;
                      });
  }
  if (job_.node() == 0) {
    events_.emplace(order.processes[0].events, order.processes[0].log,
                    TakenFile(worker_.store, job_), job_, keeper_);
    sources_.emplace(TraceFile(worker_.store, job_), worker_.store, job_, sightings_.environment,
                     worker_.sources);
  }
  const std::lock_guard lock(mutex_);
  if (stop_) return absl::CancelledError();
  Send(link->socket(), order);  // A failure shows when the result is awaited.
  socket_ = link->socket();
  if (leads_gang) {
    v1::Report meeting = NewReport();
    meeting.set_master_address(job_.master_address());
    meeting.set_master_port(job_.master_port());
    worker_.mailbox.Post(std::move(meeting));
  }
  return absl::OkStatus();
}

v1::Ending Attempt::NotLaunched(const absl::Status& status) const {
  if (absl::IsAlreadyExists(status)) return MakeEnding(v1::OUTCOME_RETURNED, status.message());
  if (absl::IsUnavailable(status) || absl::IsCancelled(status)) {
    Unprepare(worker_.store, job_);
    v1::Ending ending = MakeEnding(v1::OUTCOME_RETURNED, "");
    ending.set_back_off(absl::IsUnavailable(status));
    return ending;
  }
  return MakeEnding(v1::OUTCOME_LAUNCH_FAILED, status.message());
}

std::optional<Result> Attempt::Supervise(SupervisorLink& link) {
  const int socket = link.socket();
  worker_.memory_guard.NoteAskedMemory(link.process(),
                                       static_cast<int64_t>(job_.needs().memory_bytes()));
  if (gpus_) gpus_->SetSupervisor(link.process());
  if (job_.stall_seconds() > 0) stalls_.emplace(worker_.store, job_, link.process(), Clock::now());
  if (events_ && !job_.outputs().empty())
    keeper_.SyncAncestors().IgnoreError();  // An error comes again with the outputs.
  if (Await(socket, -1, kEventPeriodMs)) return supervisor::ReceiveResult(socket);
  worker_.mailbox.Post(NewReport());  // It has started.
  const int changes = link.changes();
  const AttemptPaths paths(key_.first, key_.second);
  const int watch =
      events_ ? inotify_add_watch(changes, (worker_.store / paths.events()).c_str(), IN_MODIFY)
              : -1;
  int patience_ms = 0;
  int source_period_ms = kEventPeriodMs;
  for (bool ended = false; !ended;) {
    const int64_t confirmed = events_ ? events_->confirmed() : 0;
    const bool more = ForwardEvents(/*ended=*/false);
    // A job that hands over file after file waits for each to be copied, so there is no pause then.
    const int pause_ms = events_ && events_->confirmed() > confirmed ? 0 : kEventPeriodMs;
    const bool is_waiting = !worker_.mailbox.IsAcknowledged(key_);
    patience_ms = is_waiting ? std::min(patience_ms + 5, kLookAgainMs) : 0;
    if (sources_) sources_->Read();
    source_period_ms =
        std::min(source_period_ms * 5 / 4, watch < 0 ? kLookAgainMs : kLongestSourcePeriodMs);
    const int timeout_ms = CheckHealth(more ? patience_ms : events_ ? source_period_ms : -1);
    ended = Await(socket, -1, pause_ms) || Await(socket, changes, timeout_ms);
  }
  if (watch >= 0) inotify_rm_watch(changes, watch);
  return supervisor::ReceiveResult(socket);
}

// Stops a job that has stalled, has lost a card or cannot get its sentinel, and reports one that
// leaves a card idle. Returns `timeout_ms`, in which -1 means for ever, or less if it must be
// called again sooner.
int Attempt::CheckHealth(int timeout_ms) {
  const auto within = [&](int period_ms) {
    timeout_ms = timeout_ms < 0 ? period_ms : std::min(timeout_ms, period_ms);
  };
  std::optional<v1::Ending> ending;
  if (stalls_) {
    ending = stalls_->Look(Clock::now());
    within(stalls_->period_ms());
  }
  if (gpus_) {
    if (!ending) ending = gpus_->EndingIfLost();
    within(kGpuPeriodMs);
  }
  if (sentinel_ && !sentinel_->is_in_place() && !StopRequest()) {
    if (!ending) ending = sentinel_->Advance();
    within(sentinel_->is_starting() ? kSentinelPeriodMs : kLookAgainMs);
  }
  if (ending && !StopRequest()) Stop(*ending, worker_.options.grace_seconds);
  if (gpus_ && worker_.mailbox.IsAcknowledged(key_)) {
    if (const std::optional<double> idle = gpus_->TakeIdleNews()) {
      v1::Report news = NewReport();
      news.set_gpu_idle_seconds(*idle);
      worker_.mailbox.Post(std::move(news));
    }
  }
  return timeout_ms;
}

// Reads new events, and posts them if the server has acknowledged the last report. Returns whether
// there is reason to call it again even without a new event.
bool Attempt::ForwardEvents(bool ended) {
  if (!events_ || aborted_) return false;
  // Reading goes on while the server is away, as a file must be copied before the job changes it.
  const bool more =
      report_.points_size() + report_.published_size() >= kMostInReport || ReadEvents(ended);
  // The last events are sent together with the ending.
  if (ended && !more) return false;
  if (!worker_.mailbox.IsAcknowledged(key_)) return true;
  // Older resume states go once the server has the newest. But the server also acknowledges the
  // reports that it refuses from a stopped attempt, and the next attempt then needs an older state.
  if (!StopRequest()) keeper_.DropResumeStatesBefore(posted_resume_path_);
  if (!HasNews(report_)) return more;
  const bool has_state = report_.has_resume();
  if (has_state) posted_resume_path_ = report_.resume().path();
  worker_.mailbox.Post(std::exchange(report_, NewReport()));
  return more || has_state;
}

// Returns whether more is waiting.
bool Attempt::ReadEvents(bool ended) {
  v1::Report news;
  const absl::StatusOr<bool> more = events_->Read(news, ended);
  if (!more.ok()) aborted_ = MakeEnding(v1::OUTCOME_ERROR, more.status().message());
  // If an input has changed, what the job has made since must not be kept under the job's id.
  if (news.has_resume() || !news.published().empty()) {
    if (const std::optional<v1::Ending> changed = CheckInputsAgain()) {
      aborted_ = changed;
      news.Clear();
    }
  }
  if (news.has_resume() && report_.has_resume()) keeper_.DropResumeState(report_.resume().path());
  if (news.has_resume()) report_.clear_resume();
  if (news.has_progress()) report_.clear_progress();
  report_.MergeFrom(news);
  if (news.has_resume() || !news.published().empty()) AddSources();
  if (events_->usage()) *report_.mutable_usage() = *events_->usage();
  if (aborted_) Stop(*aborted_, 1);
  return !aborted_ && *more;
}

void Attempt::AddSources() {
  if (!sources_) return;
  sources_->Read();
  sources_->Fill(report_);
}

std::optional<v1::Ending> Attempt::CheckInputsAgain() {
  std::optional<v1::Ending> problem = CheckInputs();
  if (!problem && stager_) problem = stager_->Check();
  if (!problem || problem->outcome() == v1::OUTCOME_INPUT_CHANGED) return problem;
  if (problem->outcome() != v1::OUTCOME_OUTPUT_LOST) {
    return MakeEnding(v1::OUTCOME_WORKER_LOST, "its worker could no longer read what it uses");
  }
  // This job may itself have changed the other job's output. Having that made again would then
  // never end, so this counts as the job's own error.
  return MakeEnding(v1::OUTCOME_ERROR,
                    problem->message() + " while this job ran; a job must not change what it uses");
}

void Attempt::DrainEvents() {
  for (auto pause = 1ms; ForwardEvents(/*ended=*/true) && !worker_.giving_up;) {
    pause = worker_.mailbox.IsAcknowledged(key_) ? 1ms : std::min(pause + 1ms, 100ms);
    std::this_thread::sleep_for(pause);
  }
}

absl::Status Attempt::CollectOutputs() {
  if (!events_) return absl::OkStatus();
  if (!job_.outputs().empty() && DiskIsFull(worker_.store)) {
    return absl::ResourceExhaustedError(
        "the disk is full, so its outputs may be cut short; free some space and try again");
  }
  for (const v1::ExpectedOutput& expected : job_.outputs()) {
    const std::string& name = expected.name();
    if (expected.path().empty()) {
      if (events_->values().contains(name)) continue;
      return Invalid("it ended without reporting the value '", name, "' in a `value` event");
    }
    absl::StatusOr<v1::Output> output = keeper_.Collect(name, expected.path());
    if (absl::IsNotFound(output.status())) {
      return Invalid("it ended without making the output '", name, "' (", expected.path(), ")");
    }
    CAIRN_RETURN_IF_ERROR(WithContext(output.status(), absl::StrCat("output '", name, "'")));
    *report_.add_outputs() = *std::move(output);
  }
  for (const auto& [name, json] : events_->values())
    *report_.add_outputs() = ValueOutput(name, json);
  return absl::OkStatus();
}

}  // namespace cairn::worker

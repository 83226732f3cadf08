#include "client/cli/session/session.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <future>
#include <utility>

#include "base/environment.h"
#include "base/status.h"
#include "base/units.h"
#include "client/cli/console/terminal.h"
#include "client/cli/session/server_job.h"
#include "client/site/site.h"
#include "proto/workspace/lock.h"
#include "server/service/server.h"

namespace cairn::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = client::Client::Seconds;

bool IsRemote() { return !EnvironmentVariable("CAIRN_SERVER").empty(); }

// Within a workspace there is something to wait for: a large database that is being read, another
// verb that has it, or a restart.
Seconds Patience() { return IsRemote() ? client::Client::kDefaultPatience : Seconds{120}; }

absl::StatusOr<fs::path> MakeScratchFolder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  std::string path = (error ? "/tmp" : parent) / "cairn-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return FileError(errno, "create", path);
  return fs::absolute(path, error);
}

// A run's log is not shown, so this is where its user learns of a message that did not get out.
void FinishMessages(server::Server& server, bool patient) {
  auto failures = std::async(std::launch::async, [&] { return server.FinishMessages(patient); });
  if (failures.wait_for(Seconds{5}) == std::future_status::timeout) {
    Warn("still sending a message; Ctrl-C leaves it to the next run");
  }
  for (const std::string& failure : failures.get()) Warn(failure);
}

}  // namespace

bool IsInUse(const Workspace& workspace) {
  // What cannot be looked at is not taken for absent.
  std::error_code error;
  return fs::exists(workspace.database(), error) || fs::exists(workspace.store(), error) || error;
}

absl::Status NoWorkspace(const Workspace& workspace) {
  return absl::NotFoundError(
      absl::StrCat("there is no workspace at ", workspace.root().native(),
                   "; change to its folder, set CAIRN_HOME, or make one with `cairn run FILE`"));
}

absl::Status AwaitServer(const Workspace& workspace, double patience) {
  const Clock::time_point start = Clock::now();
  for (bool told = false; !HasServer(workspace);) {
    const double waited = Seconds(Clock::now() - start).count();
    if (waited >= patience) {
      if (AwaitServerJob(workspace, [] { return false; })) break;
      return absl::UnavailableError(absl::StrCat(
          "no server is running in ", workspace.root().native(), ", so these jobs cannot finish; ",
          "start `cairn server` and `cairn worker`, or use `cairn run FILE`"));
    }
    if (waited > 1 && !std::exchange(told, true)) {
      Warn(absl::StrCat("no server is running; waiting ", FormatSeconds(patience), " for one"));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
  return absl::OkStatus();
}

void AbandonStart() {
  Warn("interrupted");
  std::_Exit(1);
}

Session::Session(Use use, worker::Options worker_options)
    : use_(use),
      workspace_(Workspace::Locate()),
      worker_options_(std::move(worker_options)),
      client_([this] { return Dial(); }, Patience()) {
  worker_options_.embedded = true;
  worker_options_.name = absl::StrCat(HostName(), "-run-", getpid());
}

Session::~Session() { Close(); }

absl::StatusOr<Connection> Session::Dial() {
  absl::StatusOr<Connection> connection = server_ != nullptr ? server_->Connect() : FindServer();
  if (!absl::IsUnavailable(connection.status())) {
    waiting_since_.reset();
  } else if (!waiting_since_) {
    waiting_since_ = Clock::now();
  } else if (Clock::now() - *waiting_since_ > Seconds{3} &&
             !std::exchange(told_of_waiting_, true)) {
    Warn(absl::StrCat(connection.status().message(), "; waiting up to ",
                      FormatSeconds(Patience().count())));
  }
  return connection;
}

absl::StatusOr<Connection> Session::FindServer() {
  if (IsRemote()) return client::DialServer(workspace_);
  const absl::StatusOr<Endpoint> endpoint = ReadEndpoint(workspace_);
  if (endpoint.ok()) {
    saw_embedded_server_ = endpoint->embedded;
    saw_standing_server_ = !endpoint->embedded;
    return cairn::Dial(*endpoint);
  }
  if (!absl::IsUnavailable(endpoint.status()) || HasServer(workspace_)) return endpoint.status();
  if (!may_own_server_) return absl::AbortedError("the server went away");
  const auto is_interrupted = [this] {
    const std::lock_guard lock(mutex_);
    return interrupted_;
  };
  if (use_ == Use::kRun && AwaitServerJob(workspace_, is_interrupted)) return FindServer();
  if (is_interrupted()) return absl::CancelledError("interrupted");
  // A `cairn server` that went away is probably being restarted. Taking over would lock it out, and
  // would pull a cluster's jobs onto this machine.
  if (use_ == Use::kRun && saw_standing_server_) {
    return absl::UnavailableError("the server went away; its jobs go on once it is restarted");
  }
  return StartServer();
}

absl::StatusOr<Connection> Session::StartServer() {
  if (use_ == Use::kLook && scratch_.empty() && !IsInUse(workspace_) &&
      access(workspace_.site_file().c_str(), F_OK) != 0) {
    CAIRN_ASSIGN_OR_RETURN(scratch_, MakeScratchFolder());
  }
  starting_ = true;
  absl::StatusOr<std::unique_ptr<server::Server>> started = server::Server::Start(
      scratch_.empty() ? workspace_ : Workspace(scratch_),
      {.mode = use_ == Use::kRun ? server::Mode::kEmbedded : server::Mode::kBrief,
       .colleagues = site::ReadColleagues,
       .notifications = site::ReadNotifications,
       .brief_has_port = lends_});
  starting_ = false;
  if (absl::IsAlreadyExists(started.status())) {
    return absl::UnavailableError("another cairn process is using the database");
  }
  CAIRN_ASSIGN_OR_RETURN(server_, std::move(started));
  owns_server_ = true;
  if (use_ == Use::kRun) CAIRN_RETURN_IF_ERROR(StartWorker());
  return server_->Connect();
}

// An embedded server fails the jobs that no worker fits, so the worker joins before any is
// submitted.
absl::Status Session::StartWorker() {
  CAIRN_ASSIGN_OR_RETURN(std::unique_ptr<worker::Agent> agent,
                         worker::Agent::Create(workspace_, worker_options_));
  {
    const std::lock_guard lock(mutex_);
    if (interrupted_) return absl::CancelledError("interrupted");
    agent_ = std::move(agent);
  }
  worker_thread_ = std::thread([this] {
    absl::Status result = agent_->Run();
    const std::lock_guard lock(mutex_);
    worker_result_ = std::move(result);
  });
  client::Client direct([this] { return server_->Connect(); }, Patience());
  while (true) {
    CAIRN_ASSIGN_OR_RETURN(const v1::ListWorkersResponse list, direct.ListWorkers());
    if (std::ranges::count(list.workers(), worker_name(), &v1::WorkerSummary::name) > 0) {
      return absl::OkStatus();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::lock_guard lock(mutex_);
    if (interrupted_) return absl::CancelledError("interrupted");
    if (worker_result_) {
      return absl::InternalError(
          absl::StrCat("the worker did not start: ", worker_result_->message()));
    }
  }
}

void Session::Interrupt() {
  if (starting_) AbandonStart();
  {
    const std::lock_guard lock(mutex_);
    interrupted_ = true;
    if (agent_ != nullptr) agent_->Stop();
    if (sending_server_ != nullptr) sending_server_->AbandonMessages();
  }
  // This comes last, because it makes the verb call Close. If that came first, the worker would be
  // stopped twice, which kills its jobs without their grace period.
  client_.Cancel();
}

absl::StatusOr<Endpoint> Session::Lend() {
  lends_ = true;
  CAIRN_RETURN_IF_ERROR(client_.ListWorkers().status());
  if (!owns_server_) return Endpoint();
  return Endpoint{.address = server_->address(), .token = server_->Connect().token};
}

absl::StatusOr<int> Session::DrainIfBusy() {
  CAIRN_ASSIGN_OR_RETURN(const v1::ListWorkersResponse list, client_.ListWorkers());
  const auto own = std::ranges::find(list.workers(), worker_name(), &v1::WorkerSummary::name);
  if (own == list.workers().end() || own->jobs().empty()) return 0;
  CAIRN_RETURN_IF_ERROR(client_.DrainWorker(worker_name()).status());
  return own->jobs_size();
}

void Session::AwaitWorker() {
  if (worker_thread_.joinable()) worker_thread_.join();
}

void Session::Close() {
  client_.Cancel();
  {
    const std::lock_guard lock(mutex_);
    if (agent_ != nullptr && !interrupted_) agent_->Stop();
  }
  AwaitWorker();
  bool patient = false;
  {
    const std::lock_guard lock(mutex_);
    agent_.reset();
    sending_server_ = server_.get();
    patient = !interrupted_;
  }
  if (server_ != nullptr && use_ == Use::kRun) FinishMessages(*server_, patient);
  {
    const std::lock_guard lock(mutex_);
    sending_server_ = nullptr;
  }
  server_.reset();
  if (!scratch_.empty()) RemoveAll(scratch_).IgnoreError();
}

}  // namespace cairn::cli

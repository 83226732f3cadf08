#include "server/service/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include "absl/time/clock.h"
#include "base/status.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/workspace/lock.h"
#include "server/service/costs/last_seen.h"
#include "server/service/engine/engine.h"
#include "server/service/metrics.h"
#include "server/service/notify/sender.h"
#include "server/service/services.h"
#include "server/service/submission/input_recorder.h"
#include "server/service/tls.h"
#include "storage/files/mounts.h"

namespace cairn::server {
namespace {

using namespace std::chrono_literals;

absl::Status AlreadyServed(const Workspace& workspace) {
  const absl::StatusOr<Endpoint> endpoint = ReadEndpoint(workspace);
  return absl::AlreadyExistsError(
      absl::StrCat("a server is already running in ", workspace.root().native(),
                   endpoint.ok() ? ", at " + endpoint->address : "",
                   "; use it, stop it, or set CAIRN_HOME to another folder"));
}

// Each worker is a connection, and the usual soft limit is 1024.
void AllowManyConnections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// The process from which we took the database may only be frozen, and wake in the middle of a
// write. So its files are replaced by copies, and that write then goes to files that have no name
// any more. If there is no room for copies, only its own WorkspaceLock::Confirm stops it.
void CutOffFormerHolder(const Workspace& workspace) {
  const std::string database = workspace.database();
  const std::string copy = database + ".copy";
  // The log first, as it holds all that the former holder could still move into the database.
  for (const std::string& file : {database + "-wal", database}) {
    if (RemoveAll(copy).ok() && Copy(file, copy).ok() && Sync(copy).ok()) {
      rename(copy.c_str(), file.c_str());
    }
  }
  RemoveAll(copy).IgnoreError();
  Sync(workspace.root()).IgnoreError();
}

class RunningServer final : public Server {
 public:
  explicit RunningServer(Workspace workspace) : workspace_(std::move(workspace)) {}

  ~RunningServer() override {
    sender_.reset();  // First, since a user's command may call this server.
    if (server_lock_ != nullptr && database_lock_ != nullptr) {
      server_lock_->Preserve({});
      server_lock_->Confirm();
      RemoveAll(workspace_.endpoint_file()).IgnoreError();
    }
    if (grpc_ == nullptr) return;
    engine_->BeginShutdown();
    if (health_ != nullptr) health_->Shutdown(std::chrono::system_clock::now());
    grpc_->Shutdown(std::chrono::system_clock::now() + 100ms);
  }

  absl::Status Start(const Options& options) {
    if (std::ranges::count(options.advertise, ':') == 1 ||
        options.advertise.find("]:") != std::string::npos) {
      return Invalid("--advertise takes a host alone; the port is that of --listen");
    }
    if (!(options.lease_seconds >= 0.5 && options.lease_seconds < 7 * 86'400)) {
      return Invalid("the lease must be at least half a second, and less than a week");
    }
    CAIRN_RETURN_IF_ERROR(
        CheckChangesShowAtOnce(workspace_.root(), ReadFile("/proc/self/mounts").value_or("")));
    CAIRN_RETURN_IF_ERROR(workspace_.Create());
    CAIRN_RETURN_IF_ERROR(TakeLocks(options.mode));
    CAIRN_ASSIGN_OR_RETURN(endpoint_.token, ReadSecret(workspace_.token_file()));
    core::Policy policy = {.lease = core::Time(std::llround(options.lease_seconds * 1000)),
                           .embedded = options.mode == Mode::kEmbedded,
                           .reachable = options.mode != Mode::kBrief};
    policy.stall = core::Time(std::llround(std::ceil(options.stall_seconds * 1000)));
    for (const spec::Kind& kind : spec::AllKinds()) policy.revisions[kind.name] = kind.revision;
    notifications_ = options.notifications;
    observer_ = std::make_unique<notify::Observer>(notifications_);
    const core::Time lease = policy.lease;
    CAIRN_ASSIGN_OR_RETURN(engine_, Engine::Start(Store(workspace_), *database_lock_,
                                                  std::move(policy), observer_.get()));
    if (options.mode != Mode::kBrief) engine_->store().FillReserve();
    RecordMissingInputs(*engine_);
    engine_->set_colleagues(options.colleagues);
    if (options.mode != Mode::kBrief) {
      CAIRN_RETURN_IF_ERROR(Listen(options));
      last_seen_ = std::make_unique<LastSeenRecorder>(*engine_, lease);
      if (notifications_ == nullptr) return absl::OkStatus();
      sender_ = std::make_unique<notify::Sender>(*engine_, *observer_, notifications_);
      return absl::OkStatus();
    }
    grpc::ServerBuilder builder;
    int port = 0;
    if (options.brief_has_port) {
      builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
      builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    }
    Build(builder);
    if (grpc_ == nullptr) return absl::FailedPreconditionError("cannot listen on 127.0.0.1");
    if (port != 0) endpoint_.address = absl::StrCat("127.0.0.1:", port);
    return absl::OkStatus();
  }

  Connection Connect() override {
    return {grpc_->InProcessChannel(MessageLimits()), endpoint_.token};
  }

  std::string address() const override { return endpoint_.address; }

  std::vector<std::string> FinishMessages(bool patient) override {
    return sender_ == nullptr ? std::vector<std::string>() : sender_->Finish(patient);
  }

  void AbandonMessages() override {
    if (sender_ != nullptr) sender_->Abandon();
  }

 private:
  absl::Status TakeLocks(Mode mode) {
    if (mode == Mode::kBrief) {
      // A server that waits for the database goes first.
      if (HasServer(workspace_)) return AlreadyServed(workspace_);
    } else {
      auto lock = WorkspaceLock::Take(workspace_, Role::kServer, /*wait=*/false);
      if (absl::IsAlreadyExists(lock.status())) return AlreadyServed(workspace_);
      CAIRN_ASSIGN_OR_RETURN(server_lock_, std::move(lock));
      // Clients now take the server for alive, and must not dial a killed one's address.
      CAIRN_RETURN_IF_ERROR(RemoveAll(workspace_.endpoint_file()));
    }
    auto lock = WorkspaceLock::Take(workspace_, Role::kDatabase, /*wait=*/mode != Mode::kBrief);
    if (absl::IsAlreadyExists(lock.status())) return AlreadyServed(workspace_);
    CAIRN_ASSIGN_OR_RETURN(database_lock_, std::move(lock));
    if (database_lock_->ousted_a_holder()) CutOffFormerHolder(workspace_);
    // A live server would have the database, so any address is that of a killed one.
    return RemoveAll(workspace_.endpoint_file());
  }

  absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Credentials(const Options& options,
                                                                       bool loopback) {
    const bool users_own = !options.tls_certificate.empty();
    if (users_own == options.tls_key.empty() || (!users_own && !options.tls_trust.empty())) {
      return Invalid("give a TLS certificate together with its key");
    }
    if (loopback && !users_own) return grpc::InsecureServerCredentials();
    CAIRN_ASSIGN_OR_RETURN(const Certificate certificate,
                           users_own ? ReadCertificate(options.tls_certificate, options.tls_key)
                                     : OwnCertificate(workspace_));
    endpoint_.tls = true;
    endpoint_.trust_file =
        options.tls_trust.empty() ? certificate.chain_file : fs::absolute(options.tls_trust);
    CAIRN_RETURN_IF_ERROR(ReadFile(endpoint_.trust_file).status());
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs.push_back({certificate.key_pem, certificate.chain_pem});
    return grpc::SslServerCredentials(tls);
  }

  absl::Status Listen(const Options& options) {
    CAIRN_ASSIGN_OR_RETURN(const HostAndPort listen, ParseListen(options.listen));
    const std::string wanted = absl::StrCat(listen.host, ":", listen.port);
    CAIRN_ASSIGN_OR_RETURN(const auto credentials, Credentials(options, IsLoopback(wanted)));
    if (options.mode == Mode::kStanding) AllowManyConnections();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(wanted, credentials, &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
    worker_service_ = MakeWorkerService(*engine_, endpoint_.token);
    builder.RegisterService(worker_service_.get());
    Build(builder);
    if (grpc_ == nullptr || port == 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot listen on ", wanted,
                       "; choose an address of this machine and a port that is free"));
    }
    endpoint_.address = absl::StrCat(
        options.advertise.empty() ? listen.Reachable("") : options.advertise, ":", port);
    endpoint_.embedded = options.mode == Mode::kEmbedded;
    if (!options.metrics.empty()) {
      CAIRN_ASSIGN_OR_RETURN(const HostAndPort at, ParseListen(options.metrics));
      CAIRN_ASSIGN_OR_RETURN(metrics_, Metrics::Serve(*engine_, at.host, at.port));
    }
    if (!options.health.empty()) CAIRN_RETURN_IF_ERROR(AnswerProbes(options.health));
    if (options.open_dashboard) {
      CAIRN_ASSIGN_OR_RETURN(endpoint_.dashboard, options.open_dashboard(Connect()));
    }
    CAIRN_RETURN_IF_ERROR(AnnounceEndpoint(workspace_, endpoint_));
    server_lock_->Preserve(workspace_.endpoint_file());
    return absl::OkStatus();
  }

  // Kubernetes' gRPC probes know no TLS. This port has only the services that need no token.
  absl::Status AnswerProbes(const std::string& address) {
    CAIRN_ASSIGN_OR_RETURN(const HostAndPort at, ParseListen(address));
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(absl::StrCat(at.host, ":", at.port), grpc::InsecureServerCredentials(),
                             &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    health_ = builder.BuildAndStart();
    if (health_ == nullptr || port == 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot answer health checks on ", address,
                       "; choose an address of this machine and a free port"));
    }
    spdlog::info("health checks are answered at {}:{}", at.host, port);
    return absl::OkStatus();
  }

  void Build(grpc::ServerBuilder& builder) {
    client_service_ = MakeClientService(*engine_, endpoint_.token, notifications_);
    builder.RegisterService(client_service_.get());
    builder.SetMaxReceiveMessageSize(1 << 30);
    grpc_ = builder.BuildAndStart();
  }

  // Each of these needs those above it, and is destroyed before them.
  const Workspace workspace_;
  Endpoint endpoint_;
  std::unique_ptr<WorkspaceLock> server_lock_;
  std::unique_ptr<WorkspaceLock> database_lock_;
  notify::SettingsReader notifications_ = nullptr;
  std::unique_ptr<notify::Observer> observer_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<LastSeenRecorder> last_seen_;
  std::unique_ptr<notify::Sender> sender_;
  std::unique_ptr<grpc::Service> client_service_;
  std::unique_ptr<grpc::Service> worker_service_;
  std::unique_ptr<grpc::Server> grpc_;
  std::unique_ptr<grpc::Server> health_;
  std::unique_ptr<Metrics> metrics_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Workspace& workspace,
                                                      const Options& options) {
  auto server = std::make_unique<RunningServer>(workspace);
  absl::Status started = server->Start(options);
  // On a full disk one must still be able to look, and to make room.
  if (absl::IsResourceExhausted(started) && options.mode == Mode::kBrief) {
    server = std::make_unique<RunningServer>(workspace);
    Store(workspace).SpendReserve();
    started = server->Start(options);
  }
  CAIRN_RETURN_IF_ERROR(started);
  return server;
}

absl::StatusOr<fs::path> SetDatabaseAside(const Workspace& workspace) {
  const auto server_lock = WorkspaceLock::Take(workspace, Role::kServer, /*wait=*/false);
  if (absl::IsAlreadyExists(server_lock.status())) {
    return absl::FailedPreconditionError("a server is using the database; stop it first");
  }
  CAIRN_RETURN_IF_ERROR(server_lock.status());
  CAIRN_ASSIGN_OR_RETURN(const auto lock,
                         WorkspaceLock::Take(workspace, Role::kDatabase, /*wait=*/true));
  const std::string from = workspace.database();
  std::string to =
      from + absl::FormatTime(".%Y%m%d-%H%M%E3S.old", absl::Now(), absl::UTCTimeZone());
  // The log first: left behind, it would be played into the next database.
  if (rename((from + "-wal").c_str(), (to + "-wal").c_str()) != 0 && errno != ENOENT) {
    return FileError(errno, "move", from + "-wal");
  }
  if (rename(from.c_str(), to.c_str()) != 0) return FileError(errno, "move", from);
  return to;
}

}  // namespace cairn::server

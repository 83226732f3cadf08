#include "client/lib/client.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "base/status.h"
#include "cairn/v1/client.grpc.pb.h"
#include "proto/workspace/channel.h"
#include "storage/files/random_hex.h"

namespace cairn::client {
namespace {

using Clock = std::chrono::steady_clock;
using Stub = v1::ClientService::Stub;

constexpr size_t kPieceBytes = 1 << 20;

// One try of a call.
struct Try {
  Stub& stub;
  grpc::ClientContext& context;
  bool answered = false;   // The server replied, so the wait for a lost one starts afresh.
  bool repeatable = true;  // Trying again would do and report nothing twice.
};

template <typename Reply, typename Stream, typename Receive>
absl::Status ReadAll(Try& call, Stream& stream, const Receive& receive) {
  for (Reply reply; stream.Read(&reply);) {
    call.answered = true;
    if (receive(reply)) continue;
    call.context.TryCancel();
    while (stream.Read(&reply)) {
    }
    stream.Finish();
    return absl::OkStatus();
  }
  return FromGrpc(stream.Finish());
}

// Fails only if `pieces` does, and then cancels the call. If the server refuses a piece, the caller
// learns why from Finish.
template <typename Request, typename Stream>
absl::Status WriteAll(Try& call, Stream& stream, const Pieces& pieces, Request request) {
  bool refused = false;
  absl::Status status = pieces([&](const v1::Experiment& piece) {
    // The request only borrows the piece, which spares a copy.
    request.unsafe_arena_set_allocated_experiment(const_cast<v1::Experiment*>(&piece));
    refused = !stream.Write(request);
    request.unsafe_arena_release_experiment();
    request.Clear();
    return refused ? absl::CancelledError() : absl::OkStatus();
  });
  if (status.ok()) stream.WritesDone();
  if (status.ok() || refused) return absl::OkStatus();
  call.context.TryCancel();
  stream.Finish();
  return status;
}

template <typename Request>
Request WithTargets(const std::vector<std::string>& targets) {
  Request request;
  request.mutable_targets()->Assign(targets.begin(), targets.end());
  return request;
}

}  // namespace

// Keeps a connection, and repeats calls over a new one when it is lost.
class Client::Line {
 public:
  Line(Dialer dialer, Seconds patience) : dialer_(std::move(dialer)), patience_(patience) {}

  absl::Status Call(const std::function<absl::Status(Try&)>& body) {
    std::optional<Clock::time_point> lost;
    for (Seconds pause{0.005};; pause = std::min(pause * 2, Seconds{0.25})) {
      bool answered = false;
      bool repeatable = true;
      absl::Status status = TryOnce([&](Try& call) {
        absl::Status result = body(call);
        answered = call.answered;
        repeatable = call.repeatable;
        return result;
      });
      if (!absl::IsUnavailable(status) || !repeatable) return status;
      if (answered || !lost) lost = Clock::now();
      if (Clock::now() - *lost >= patience_) return status;
      std::unique_lock lock(mutex_);
      woken_.wait_for(lock, pause, [&] { return cancelled_; });
    }
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Unary(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                              Response*),
                                 const Request& request, bool repeatable = true) {
    // What must not be repeated is sent only once the server has been seen to answer.
    if (!repeatable) CAIRN_RETURN_IF_ERROR(Ping());
    Response response;
    CAIRN_RETURN_IF_ERROR(Call([&](Try& call) {
      call.repeatable = repeatable;
      return FromGrpc((call.stub.*method)(&call.context, request, &response));
    }));
    return response;
  }

  // All pieces of a stream as one.
  template <typename Request, typename Response>
  absl::StatusOr<Response> Merged(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(
                                      grpc::ClientContext*, const Request&),
                                  const Request& request) {
    Response whole;
    CAIRN_RETURN_IF_ERROR(Call([&](Try& call) {
      whole.Clear();
      return ReadAll<Response>(call, *(call.stub.*method)(&call.context, request),
                               [&](const Response& piece) {
                                 whole.MergeFrom(piece);
                                 return true;
                               });
    }));
    return whole;
  }

  void Cancel() {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    for (grpc::ClientContext* context : contexts_) context->TryCancel();
    woken_.notify_all();
  }

 private:
  struct Link {
    Connection connection;
    std::unique_ptr<Stub> stub;
  };

  absl::Status Ping() { return Unary(&Stub::ListWorkers, v1::ListWorkersRequest()).status(); }

  absl::StatusOr<std::shared_ptr<Link>> Connect() {
    const std::lock_guard lock(link_mutex_);
    if (link_ == nullptr) {
      CAIRN_ASSIGN_OR_RETURN(const Connection connection, dialer_());
      link_ = std::make_shared<Link>(connection, v1::ClientService::NewStub(connection.channel));
    }
    return link_;
  }

  absl::Status CheckNotCancelled() {
    const std::lock_guard lock(mutex_);
    return cancelled_ ? absl::CancelledError("interrupted") : absl::OkStatus();
  }

  absl::Status TryOnce(const std::function<absl::Status(Try&)>& body) {
    CAIRN_RETURN_IF_ERROR(CheckNotCancelled());
    CAIRN_ASSIGN_OR_RETURN(const std::shared_ptr<Link> link, Connect());
    grpc::ClientContext context;
    link->connection.Authorize(context);
    {
      const std::lock_guard lock(mutex_);
      if (cancelled_) context.TryCancel();
      contexts_.insert(&context);
    }
    Try call = {*link->stub, context};
    absl::Status status = body(call);
    {
      const std::lock_guard lock(mutex_);
      contexts_.erase(&context);
    }
    // A server that stops cancels its calls.
    if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return status;
    CAIRN_RETURN_IF_ERROR(CheckNotCancelled());
    const std::lock_guard lock(link_mutex_);
    if (link_ == link) link_ = nullptr;
    return absl::UnavailableError(
        absl::StrCat("the server does not answer (", status.message(), ")"));
  }

  const Dialer dialer_;
  const Seconds patience_;

  std::mutex link_mutex_;  // Apart from mutex_, so that Cancel never waits for the dialer.
  std::shared_ptr<Link> link_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable woken_;
  bool cancelled_ = false;
  std::set<grpc::ClientContext*> contexts_;
};

Pieces InPieces(const v1::Experiment& experiment) {
  return [&experiment](const auto& take) {
    v1::Experiment piece;
    piece.set_name(experiment.name());
    *piece.mutable_inputs() = experiment.inputs();
    if (experiment.has_environment()) *piece.mutable_environment() = experiment.environment();
    size_t bytes = 0;
    for (const v1::JobSpec& job : experiment.jobs()) {
      if (bytes >= kPieceBytes) {
        CAIRN_RETURN_IF_ERROR(take(piece));
        piece.Clear();
        bytes = 0;
      }
      *piece.add_jobs() = job;
      bytes += job.ByteSizeLong();
    }
    return take(piece);
  };
}

absl::StatusOr<Connection> DialServer(const Workspace& workspace) {
  CAIRN_ASSIGN_OR_RETURN(std::optional<Endpoint> endpoint, EndpointFromEnvironment());
  if (!endpoint) {
    CAIRN_ASSIGN_OR_RETURN(endpoint, ReadEndpoint(workspace));
  }
  return Dial(*endpoint);
}

Client::Client(const Workspace& workspace, Seconds patience)
    : Client([workspace] { return DialServer(workspace); }, patience) {}

Client::Client(Dialer dialer, Seconds patience)
    : line_(std::make_unique<Line>(std::move(dialer), patience)) {}

Client::~Client() = default;

void Client::Cancel() { line_->Cancel(); }

absl::StatusOr<v1::SubmitResponse> Client::Submit(const v1::Experiment& experiment) {
  return Submit(InPieces(experiment));
}

absl::StatusOr<v1::SubmitResponse> Client::Submit(const Pieces& pieces,
                                                  const std::vector<std::string>& environment) {
  v1::SubmitRequest first;
  first.set_request_id(RandomHex(16));
  first.mutable_environment()->Assign(environment.begin(), environment.end());
  v1::SubmitResponse response;
  CAIRN_RETURN_IF_ERROR(line_->Call([&](Try& call) {
    const auto stream = call.stub.Submit(&call.context, &response);
    CAIRN_RETURN_IF_ERROR(WriteAll(call, *stream, pieces, first));
    return FromGrpc(stream->Finish());
  }));
  return response;
}

absl::Status Client::Plan(const Pieces& pieces, const Receiver<v1::PlanResponse>& receive) {
  return line_->Call([&](Try& call) {
    const auto stream = call.stub.Plan(&call.context);
    CAIRN_RETURN_IF_ERROR(WriteAll(call, *stream, pieces, v1::PlanRequest()));
    absl::Status status = ReadAll<v1::PlanResponse>(call, *stream, receive);
    call.repeatable = !call.answered;
    return status;
  });
}

absl::StatusOr<v1::WatchResponse> Client::Watch(const std::vector<std::string>& targets,
                                                const Receiver<v1::WatchResponse>& receive) {
  v1::WatchResponse last;
  CAIRN_RETURN_IF_ERROR(line_->Call([&](Try& call) {
    bool wanted = true;
    const auto stream = call.stub.Watch(&call.context, WithTargets<v1::WatchRequest>(targets));
    absl::Status status = ReadAll<v1::WatchResponse>(call, *stream, [&](const auto& reply) {
      last = reply;
      return wanted = receive == nullptr || receive(reply);
    });
    if (last.settled() || !wanted) return absl::OkStatus();
    return status.ok() ? absl::UnavailableError("it stopped") : status;
  }));
  return last;
}

absl::StatusOr<v1::GetStatusResponse> Client::GetStatus(const v1::GetStatusRequest& request) {
  return line_->Merged(&Stub::GetStatus, request);
}

absl::Status Client::GetStatus(const v1::GetStatusRequest& request,
                               const Receiver<v1::GetStatusResponse>& receive) {
  return line_->Call([&](Try& call) {
    absl::Status status =
        ReadAll<v1::GetStatusResponse>(call, *call.stub.GetStatus(&call.context, request), receive);
    call.repeatable = !call.answered;
    return status;
  });
}

absl::StatusOr<v1::ListExperimentsResponse> Client::ListExperiments() {
  return line_->Unary(&Stub::ListExperiments, v1::ListExperimentsRequest());
}

absl::StatusOr<v1::GetGraphResponse> Client::GetGraph(const std::string& experiment) {
  v1::GetGraphRequest request;
  request.set_experiment(experiment);
  return line_->Unary(&Stub::GetGraph, request);
}

absl::StatusOr<v1::GetTableResponse> Client::GetTable(const v1::GetTableRequest& request) {
  return line_->Unary(&Stub::GetTable, request);
}

absl::StatusOr<v1::GetAssignmentResponse> Client::GetAssignment(const std::string& job) {
  v1::GetAssignmentRequest request;
  request.set_job(job);
  return line_->Unary(&Stub::GetAssignment, request);
}

absl::StatusOr<v1::GetJobResponse> Client::GetJob(const std::string& job) {
  v1::GetJobRequest request;
  request.set_job(job);
  return line_->Unary(&Stub::GetJob, request);
}

absl::StatusOr<v1::ExplainResponse> Client::Explain(const std::string& job) {
  v1::ExplainRequest request;
  request.set_job(job);
  return line_->Unary(&Stub::Explain, request);
}

absl::StatusOr<v1::DiffResponse> Client::Diff(const std::string& first, const std::string& second) {
  v1::DiffRequest request;
  request.set_first(first);
  request.set_second(second);
  return line_->Unary(&Stub::Diff, request);
}

absl::Status Client::ReadLog(const v1::ReadLogRequest& request,
                             const Receiver<v1::ReadLogResponse>& receive) {
  v1::ReadLogRequest rest = request;
  return line_->Call([&](Try& call) {
    return ReadAll<v1::ReadLogResponse>(call, *call.stub.ReadLog(&call.context, rest),
                                        [&](const auto& piece) {
                                          rest.set_attempt(piece.attempt());
                                          rest.set_offset(piece.end_offset());
                                          rest.clear_tail_lines();
                                          return receive(piece);
                                        });
  });
}

absl::StatusOr<v1::GetCurvesResponse> Client::GetCurves(const std::vector<std::string>& targets,
                                                        uint32_t max_jobs, uint32_t max_points) {
  auto request = WithTargets<v1::GetCurvesRequest>(targets);
  request.set_max_jobs(max_jobs);
  request.set_max_points(max_points);
  return line_->Unary(&Stub::GetCurves, request);
}

absl::StatusOr<std::string> Client::Plot(const v1::PlotRequest& request) {
  CAIRN_ASSIGN_OR_RETURN(v1::PlotResponse response, line_->Unary(&Stub::Plot, request));
  return std::move(*response.mutable_data());
}

absl::StatusOr<v1::Output> Client::GetOutput(const std::string& address, bool allow_unfinished) {
  v1::GetOutputRequest request;
  request.set_address(address);
  request.set_allow_unfinished(allow_unfinished);
  CAIRN_ASSIGN_OR_RETURN(const v1::GetOutputResponse response,
                         line_->Unary(&Stub::GetOutput, request));
  return response.output();
}

absl::Status Client::ReadOutput(const std::string& address,
                                const Receiver<std::string_view>& receive) {
  v1::ReadOutputRequest request;
  request.set_address(address);
  return line_->Call([&](Try& call) {
    absl::Status status =
        ReadAll<v1::ReadOutputResponse>(call, *call.stub.ReadOutput(&call.context, request),
                                        [&](const auto& piece) { return receive(piece.data()); });
    call.repeatable = !call.answered;  // The name may mean another file by then.
    return status;
  });
}

absl::StatusOr<v1::ListKindsResponse> Client::ListKinds() {
  return line_->Unary(&Stub::ListKinds, v1::ListKindsRequest());
}

absl::StatusOr<v1::SteerResponse> Client::Steer(v1::Action action,
                                                const std::vector<std::string>& targets) {
  auto request = WithTargets<v1::SteerRequest>(targets);
  request.set_action(action);
  return line_->Unary(&Stub::Steer, request, /*repeatable=*/false);
}

absl::StatusOr<v1::ListWorkersResponse> Client::ListWorkers() {
  return line_->Unary(&Stub::ListWorkers, v1::ListWorkersRequest());
}

absl::StatusOr<v1::GetDemandResponse> Client::GetDemand() {
  return line_->Unary(&Stub::GetDemand, v1::GetDemandRequest());
}

absl::StatusOr<v1::DrainWorkerResponse> Client::DrainWorker(const std::string& name) {
  v1::DrainWorkerRequest request;
  request.set_name(name);
  return line_->Unary(&Stub::DrainWorker, request);
}

absl::StatusOr<v1::CollectGarbageResponse> Client::CollectGarbage(bool apply) {
  v1::CollectGarbageRequest request;
  request.set_apply(apply);
  return line_->Unary(&Stub::CollectGarbage, request);
}

absl::StatusOr<v1::VerifyResponse> Client::Verify(const std::vector<std::string>& targets) {
  // A second check would miss the jobs that the first found bad.
  return line_->Unary(&Stub::Verify, WithTargets<v1::VerifyRequest>(targets), /*repeatable=*/false);
}

absl::StatusOr<v1::BackupResponse> Client::Backup(const std::string& path) {
  v1::BackupRequest request;
  request.set_path(path);
  return line_->Unary(&Stub::Backup, request, /*repeatable=*/false);
}

absl::StatusOr<v1::DiagnoseResponse> Client::Diagnose() {
  return line_->Unary(&Stub::Diagnose, v1::DiagnoseRequest());
}

absl::StatusOr<v1::GetUsageResponse> Client::GetUsage(const v1::GetUsageRequest& request) {
  return line_->Merged(&Stub::GetUsage, request);
}

absl::StatusOr<v1::SendTestMessageResponse> Client::SendTestMessage() {
  return line_->Unary(&Stub::SendTestMessage, v1::SendTestMessageRequest(), /*repeatable=*/false);
}

}  // namespace cairn::client

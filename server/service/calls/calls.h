// What each call of ClientService does, apart from gRPC. They run on the caller's thread, and keep
// slow work, such as reading files, off the engine's.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cairn/v1/client.pb.h"

namespace cairn::server {

class Engine;

// The way back to the client of a streaming call.
template <typename Message>
struct Replies {
  absl::FunctionRef<bool(const Message&)> send;  // False once the client has gone.
  absl::FunctionRef<bool()> cancelled;
};

// Fills in the next request; false after the last. An error means that the stream broke off.
template <typename Message>
using Requests = absl::FunctionRef<absl::StatusOr<bool>(Message&)>;

// submit.cc
absl::Status Submit(Engine&, Requests<v1::SubmitRequest>, v1::SubmitResponse&);

// plan.cc
absl::Status Plan(Engine&, Requests<v1::PlanRequest>, Replies<v1::PlanResponse>);

// status.cc
absl::Status GetStatus(Engine&, const v1::GetStatusRequest&, Replies<v1::GetStatusResponse>);
absl::Status Watch(Engine&, const v1::WatchRequest&, Replies<v1::WatchResponse>);

// capacity.cc
absl::Status ListWorkers(Engine&, const v1::ListWorkersRequest&, v1::ListWorkersResponse&);
absl::Status GetDemand(Engine&, const v1::GetDemandRequest&, v1::GetDemandResponse&);

// overview.cc
absl::Status ListExperiments(Engine&, const v1::ListExperimentsRequest&,
                             v1::ListExperimentsResponse&);
absl::Status GetGraph(Engine&, const v1::GetGraphRequest&, v1::GetGraphResponse&);
absl::Status GetTable(Engine&, const v1::GetTableRequest&, v1::GetTableResponse&);

// get_assignment.cc
absl::Status GetAssignment(Engine&, const v1::GetAssignmentRequest&, v1::GetAssignmentResponse&);

// inspect.cc
absl::Status GetJob(Engine&, const v1::GetJobRequest&, v1::GetJobResponse&);
absl::Status Explain(Engine&, const v1::ExplainRequest&, v1::ExplainResponse&);
absl::Status Diff(Engine&, const v1::DiffRequest&, v1::DiffResponse&);

// logs.cc
absl::Status ReadLog(Engine&, const v1::ReadLogRequest&, Replies<v1::ReadLogResponse>);
// The last lines of a log as valid UTF-8; empty if it cannot be read.
std::string LogTail(const std::string& path);

// outputs.cc
absl::Status GetOutput(Engine&, const v1::GetOutputRequest&, v1::GetOutputResponse&);
absl::Status ReadOutput(Engine&, const v1::ReadOutputRequest&, Replies<v1::ReadOutputResponse>);

// curves.cc
absl::Status GetCurves(Engine&, const v1::GetCurvesRequest&, v1::GetCurvesResponse&);
absl::Status Plot(Engine&, const v1::PlotRequest&, v1::PlotResponse&);

// steer.cc
absl::Status Steer(Engine&, const v1::SteerRequest&, v1::SteerResponse&);
absl::Status DrainWorker(Engine&, const v1::DrainWorkerRequest&, v1::DrainWorkerResponse&);

// garbage.cc
absl::Status CollectGarbage(Engine&, const v1::CollectGarbageRequest&, v1::CollectGarbageResponse&);

// upkeep.cc
absl::Status Verify(Engine&, const v1::VerifyRequest&, v1::VerifyResponse&);
absl::Status Backup(Engine&, const v1::BackupRequest&, v1::BackupResponse&);
absl::Status Diagnose(Engine&, const v1::DiagnoseRequest&, v1::DiagnoseResponse&);

// cost_report.cc
absl::Status GetUsage(Engine&, const v1::GetUsageRequest&, Replies<v1::GetUsageResponse>);

// How many jobs go into one message of a long list.
inline constexpr int kJobsPerReply = 5000;

}  // namespace cairn::server

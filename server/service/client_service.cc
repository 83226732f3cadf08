// The gRPC service for clients. It checks the token, and hands each call to its function in calls/.
#include <openssl/crypto.h>

#include "base/status.h"
#include "base/text.h"
#include "cairn/v1/client.grpc.pb.h"
#include "proto/spec/kinds/describe.h"
#include "server/service/calls/calls.h"
#include "server/service/engine/engine.h"
#include "server/service/notify/sender.h"
#include "server/service/services.h"

namespace cairn::server {
namespace {

using grpc::ServerContext;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of names.
#define CAIRN_UNARY(Name)                                                                 \
  grpc::Status Name(ServerContext* context, const v1::Name##Request* request,             \
                    v1::Name##Response* response) override {                              \
    return Guarded(*context, [&] { return server::Name(engine_, *request, *response); }); \
  }

#define CAIRN_STREAMING(Name)                                                       \
  grpc::Status Name(ServerContext* context, const v1::Name##Request* request,       \
                    grpc::ServerWriter<v1::Name##Response>* writer) override {      \
    return Guarded(*context, [&] {                                                  \
      return server::Name(engine_, *request,                                        \
                          {[&](const auto& reply) { return writer->Write(reply); }, \
                           [&] { return context->IsCancelled(); }});                \
    });                                                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)

// A stream ends the same way whether it is whole or its client died, and half an experiment must
// not replace a whole one.
template <typename Reader, typename Request>
absl::StatusOr<bool> ReadNext(ServerContext& context, Reader& reader, Request& request) {
  if (reader.Read(&request)) return true;
  if (context.IsCancelled()) return absl::CancelledError("the submission broke off");
  return false;
}

class ClientService final : public v1::ClientService::Service {
 public:
  ClientService(Engine& engine, std::string token, notify::SettingsReader notifications)
      : engine_(engine), token_(std::move(token)), notifications_(notifications) {}

  grpc::Status Submit(ServerContext* context, grpc::ServerReader<v1::SubmitRequest>* reader,
                      v1::SubmitResponse* response) override {
    return Guarded(*context, [&] {
      return server::Submit(
          engine_, [&](auto& request) { return ReadNext(*context, *reader, request); }, *response);
    });
  }

  grpc::Status Plan(ServerContext* context,
                    grpc::ServerReaderWriter<v1::PlanResponse, v1::PlanRequest>* stream) override {
    return Guarded(*context, [&] {
      return server::Plan(engine_,
                          [&](auto& request) { return ReadNext(*context, *stream, request); },
                          {[&](const auto& reply) { return stream->Write(reply); },
                           [&] { return context->IsCancelled(); }});
    });
  }

  grpc::Status ListKinds(ServerContext* context, const v1::ListKindsRequest*,
                         v1::ListKindsResponse* response) override {
    return Guarded(*context, [&] {
      *response = spec::DescribeKinds();
      return absl::OkStatus();
    });
  }

  grpc::Status Steer(ServerContext* context, const v1::SteerRequest* request,
                     v1::SteerResponse* response) override {
    return Guarded(*context, [&] {
      absl::Status status = server::Steer(engine_, *request, *response);
      const bool makes_room =
          request->action() == v1::ACTION_FORGET || request->action() == v1::ACTION_CANCEL;
      if (!makes_room || !absl::IsResourceExhausted(status)) return status;
      engine_.store().SpendReserve();
      response->Clear();
      return server::Steer(engine_, *request, *response);
    });
  }

  grpc::Status SendTestMessage(ServerContext* context, const v1::SendTestMessageRequest*,
                               v1::SendTestMessageResponse* response) override {
    return Guarded(*context, [&]() -> absl::Status {
      CAIRN_ASSIGN_OR_RETURN(*response,
                             notify::SendTestMessage(engine_.workspace(), notifications_,
                                                     [&] { return engine_.shutting_down(); }));
      return absl::OkStatus();
    });
  }

  CAIRN_STREAMING(GetStatus)
  CAIRN_STREAMING(GetUsage)
  CAIRN_STREAMING(Watch)
  CAIRN_STREAMING(ReadLog)
  CAIRN_STREAMING(ReadOutput)
  CAIRN_UNARY(ListExperiments)
  CAIRN_UNARY(GetGraph)
  CAIRN_UNARY(GetTable)
  CAIRN_UNARY(GetAssignment)
  CAIRN_UNARY(GetJob)
  CAIRN_UNARY(Explain)
  CAIRN_UNARY(Diff)
  CAIRN_UNARY(GetCurves)
  CAIRN_UNARY(Plot)
  CAIRN_UNARY(GetOutput)
  CAIRN_UNARY(ListWorkers)
  CAIRN_UNARY(GetDemand)
  CAIRN_UNARY(DrainWorker)
  CAIRN_UNARY(CollectGarbage)
  CAIRN_UNARY(Verify)
  CAIRN_UNARY(Backup)
  CAIRN_UNARY(Diagnose)

 private:
  grpc::Status Guarded(const ServerContext& context, absl::FunctionRef<absl::Status()> call) {
    const absl::Status allowed = Authenticate(context, token_);
    return ToGrpc(allowed.ok() ? call() : allowed);
  }

  Engine& engine_;
  const std::string token_;
  const notify::SettingsReader notifications_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeClientService(Engine& engine, std::string token,
                                                 notify::SettingsReader notifications) {
  return std::make_unique<ClientService>(engine, std::move(token), notifications);
}

absl::Status Authenticate(const grpc::ServerContextBase& context, const std::string& token) {
  const std::string expected = "Bearer " + token;
  const auto given = context.client_metadata().find("authorization");
  if (given != context.client_metadata().end() && given->second.size() == expected.size() &&
      CRYPTO_memcmp(given->second.data(), expected.data(), expected.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      "the token is missing or wrong; use the one in the file `token` of the server's workspace");
}

grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kHalf = 100'000;
  std::string message(status.message());
  if (message.size() > 2 * kHalf) message.replace(kHalf, message.size() - 2 * kHalf, " ... ");
  return {static_cast<grpc::StatusCode>(status.code()), ToValidUtf8(message)};
}

}  // namespace cairn::server

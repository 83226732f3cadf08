// gRPC connections to a server.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/channel_arguments.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/workspace/endpoint.h"

namespace cairn {

// A channel, and the token that each call on it needs.
struct Connection {
  std::shared_ptr<grpc::Channel> channel;
  std::string token;

  void Authorize(grpc::ClientContext& context) const {
    context.AddMetadata("authorization", "Bearer " + token);
  }
};

// The limits on the size of replies and errors that every channel to a server needs.
grpc::ChannelArguments MessageLimits();

// Does not wait for the server: a call fails with kUnavailable if it is not there.
absl::StatusOr<Connection> Dial(const Endpoint& endpoint);

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace cairn

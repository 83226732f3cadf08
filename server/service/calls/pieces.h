// Lets TakeIn read the stream of either `submit` or `plan`, whose requests are different messages.
#pragma once

#include "server/service/calls/calls.h"
#include "server/service/submission/take_in.h"

namespace cairn::server {

template <typename Request>
absl::StatusOr<Intake> TakeInRequests(Engine& engine, Requests<Request> requests, Purpose purpose) {
  const auto next = [&](google::protobuf::Arena& arena) -> absl::StatusOr<const v1::Experiment*> {
    Request& request = *google::protobuf::Arena::Create<Request>(&arena);
    const absl::StatusOr<bool> more = requests(request);
    if (!more.ok()) return more.status();
    return *more ? &request.experiment() : nullptr;
  };
  return TakeIn(engine, Pieces(next), purpose);
}

}  // namespace cairn::server

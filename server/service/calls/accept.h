// `cairn accept`: declares stale results to be up to date, and brings back those that an edit has
// discarded.
#pragma once

#include "cairn/v1/client.pb.h"
#include "server/service/ledger/addresses.h"

namespace cairn::server {

class Engine;

// What to give to Scheduler::Accept. It reads files, and so runs on the caller's thread.
absl::StatusOr<std::vector<core::Acceptance>> PrepareAcceptances(Engine& engine,
                                                                 const Targets& targets,
                                                                 v1::SteerResponse& response);

// Afterwards: brings the derived files up to date, and notes what is still stale.
absl::Status FinishAcceptances(Engine& engine, const Targets& targets,
                               const std::vector<core::Target>& affected,
                               v1::SteerResponse& response);

}  // namespace cairn::server

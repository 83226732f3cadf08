// The message that tells a worker what to run.
#pragma once

#include "cairn/v1/worker.pb.h"
#include "server/service/ledger/ledger.h"

namespace cairn::server {

// Everything that one node needs to run its share of an open attempt. kAborted: an output that it
// uses was withdrawn meanwhile. Other errors are the job's own.
absl::Status BuildAssignment(const Ledger& ledger, const core::Attempt& attempt, uint32_t node,
                             v1::Assignment& assignment);

}  // namespace cairn::server

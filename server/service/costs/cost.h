// What attempts have asked for and used, as sums. v1::Cost explains the fields.
#pragma once

#include <optional>

#include "cairn/v1/client.pb.h"
#include "server/service/ledger/ledger.h"
#include "storage/db/attempt_costs.h"

namespace cairn::server {

struct Cost {
  struct DeviceTime {
    double requested = 0;
    double measured = 0;
    double used = 0;
    double estimated = 0;
    double failed = 0;
  };
  // The highest that was seen and its limit, each 0 if there is none.
  struct Peak {
    double value = 0;
    double limit = 0;
  };

  uint64_t attempts = 0;
  uint64_t failed_attempts = 0;
  uint64_t running_attempts = 0;
  uint64_t unreported_attempts = 0;
  DeviceTime gpu;
  DeviceTime cpu;
  Peak memory_bytes;
  Peak seconds;

  Cost& operator+=(const Cost& other);
  // By GPU time, and then by cpu time.
  bool Exceeds(const Cost& other) const;
  v1::Cost ToMessage() const;
};

// The cost of one attempt from the time `since` on. Nothing if it had ended by then, or has not
// started yet.
std::optional<Cost> CostOf(const Ledger& ledger, core::JobIndex job, const db::AttemptCost& attempt,
                           double since_unix_seconds);

}  // namespace cairn::server

#include "server/service/costs/last_seen.h"

#include <algorithm>

#include "server/service/engine/engine.h"
#include "storage/db/attempt_costs.h"

namespace cairn::server {
namespace {

absl::Status RecordLastSeen(Ledger& ledger) {
  if (!ledger.alarm.empty()) return absl::OkStatus();
  const core::Scheduler& scheduler = ledger.scheduler;
  for (const auto& [job, attempt] : scheduler.attempts()) {
    if (attempt.ahead || !IsInTouch(ledger, attempt)) continue;
    // A frozen worker stays connected until its lease ends.
    core::Time heard = ledger.now;
    for (const core::Attempt::Node& node : attempt.nodes) {
      if (node.ended) continue;
      const core::Time lease_end = scheduler.cluster().worker(node.worker).lease_end;
      heard = std::min(heard, lease_end - scheduler.policy().lease);
    }
    const std::chrono::duration<double> silence = ledger.now - heard;
    db::SetLastSeen(ledger.db, job, attempt.record.number, ledger.unix_seconds - silence.count());
  }
  return absl::OkStatus();
}

}  // namespace

bool IsInTouch(const Ledger& ledger, const core::Attempt& attempt) {
  return std::ranges::all_of(attempt.nodes, [&](const core::Attempt::Node& node) {
    return node.ended || ledger.scheduler.cluster().worker(node.worker).connected;
  });
}

LastSeenRecorder::LastSeenRecorder(Engine& engine, std::chrono::milliseconds period)
    : thread_([&engine, period, stopped = stop_.get_future()] {
        while (stopped.wait_for(period) == std::future_status::timeout) {
          // If this fails, the last record is only older.
          engine.WriteAside([](Ledger& ledger) { return RecordLastSeen(ledger); }).IgnoreError();
        }
      }) {}

LastSeenRecorder::~LastSeenRecorder() {
  stop_.set_value();
  thread_.join();
}

}  // namespace cairn::server

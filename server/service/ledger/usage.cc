#include "server/service/ledger/usage.h"

namespace cairn::server {
namespace {

db::Usage UsageRecord(const v1::Usage& usage) {
  db::Usage record;
  if (usage.has_gpu_utilization()) record.gpu_utilization = usage.gpu_utilization();
  if (usage.has_gpu_memory_bytes()) {
    record.gpu_memory_bytes = static_cast<double>(usage.gpu_memory_bytes());
  }
  if (usage.has_data_wait()) record.data_wait = usage.data_wait();
  if (usage.has_audio_hours_per_hour()) record.audio_hours_per_hour = usage.audio_hours_per_hour();
  return record;
}

v1::Usage UsageMessage(const db::Usage& record) {
  v1::Usage usage;
  if (record.gpu_utilization) usage.set_gpu_utilization(*record.gpu_utilization);
  if (record.gpu_memory_bytes) {
    usage.set_gpu_memory_bytes(static_cast<uint64_t>(*record.gpu_memory_bytes));
  }
  if (record.data_wait) usage.set_data_wait(*record.data_wait);
  if (record.audio_hours_per_hour) usage.set_audio_hours_per_hour(*record.audio_hours_per_hour);
  return usage;
}

}  // namespace

void NoteUsage(Ledger& ledger, const db::Attempt& attempt, const v1::Report& report) {
  Ledger::Live& live = ledger.live[attempt.job];
  if (live.attempt != attempt.number) live = {attempt.number};
  // A training reports it twice a second, which is not worth a commit each time. So after the
  // first, it is stored only with a report that needs a commit anyway.
  if (!live.usage || report.has_ending() || report.has_resume() || !report.points().empty()) {
    ledger.db.SetUsage(attempt.job, attempt.number, UsageRecord(report.usage()));
  }
  live.usage = report.usage();
}

std::optional<v1::Usage> UsageOf(const Ledger& ledger, const db::Attempt& attempt) {
  const auto live = ledger.live.find(attempt.job);
  if (live != ledger.live.end() && live->second.attempt == attempt.number && live->second.usage) {
    return live->second.usage;
  }
  const std::optional<db::Usage> stored = ledger.db.FindUsage(attempt.job, attempt.number);
  if (!stored) return std::nullopt;
  return UsageMessage(*stored);
}

}  // namespace cairn::server

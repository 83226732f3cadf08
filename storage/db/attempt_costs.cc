#include "storage/db/attempt_costs.h"

namespace cairn::db {

std::vector<AttemptCost> ReadAttemptCosts(Database& database, JobIndex job) {
  std::vector<AttemptCost> costs;
  database.ForReading().Query(
      "SELECT number, length, settings, experiment, open, outcome, started_unix_seconds, seconds, "
      "cpu_seconds, peak_memory_bytes, gpu_busy_seconds, last_seen.unix_seconds FROM attempts "
      "LEFT JOIN last_seen ON last_seen.job = attempts.job AND last_seen.attempt = number "
      "WHERE attempts.job = ? ORDER BY number",
      [&](Row& row) {
        costs.push_back({row.Index(), row.Index(), row.Index(), row.Index(), row.Bool(),
                         static_cast<Outcome>(row.Int()), row.Real(), row.Real(), row.Real(),
                         row.Int(), row.OptionalReal(), row.OptionalReal()});
      },
      job);
  return costs;
}

void SetLastSeen(Database& database, JobIndex job, uint32_t attempt, double unix_seconds) {
  database.ForWriting().Run("REPLACE INTO last_seen VALUES (?, ?, ?)", job, attempt, unix_seconds);
}

}  // namespace cairn::db

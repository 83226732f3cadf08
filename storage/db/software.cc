#include "storage/db/software.h"

#include "storage/files/digest.h"

namespace cairn::db {

void SetSoftware(Database& database, JobIndex job, uint32_t attempt, const std::string& json) {
  const std::string digest = DigestOf(json);
  Sqlite& sql = database.ForWriting();
  sql.Run("INSERT OR IGNORE INTO software VALUES (?, ?)", digest, json);
  sql.Run("REPLACE INTO attempt_software VALUES (?, ?, ?)", job, attempt, digest);
}

std::map<uint32_t, std::string> ReadSoftware(Database& database, JobIndex job) {
  std::map<uint32_t, std::string> software;
  database.ForReading().Query(
      "SELECT attempt, json FROM attempt_software JOIN software USING (digest) WHERE job = ?",
      [&](Row& row) {
        const uint32_t attempt = row.Index();
        software[attempt] = row.Text();
      },
      job);
  return software;
}

}  // namespace cairn::db

#include "storage/db/digest_cache.h"

namespace cairn::db {

DigestCache::DigestCache(const fs::path& path) : path_(path) {
  absl::StatusOr<std::unique_ptr<Sqlite>> opened = Sqlite::Open(path);
  if (!opened.ok()) return;
  sqlite_ = *std::move(opened);
  sqlite_->RunScript(
      "CREATE TABLE IF NOT EXISTS digests_v1 (path TEXT PRIMARY KEY, metadata TEXT, digest TEXT) "
      "WITHOUT ROWID; BEGIN");
}

DigestCache::~DigestCache() {
  if (sqlite_ == nullptr) return;
  sqlite_->Run("COMMIT");
  if (absl::IsDataLoss(sqlite_->status())) RemoveAll(path_).IgnoreError();
}

std::optional<std::string> DigestCache::Find(const Listing::Entry& file) {
  std::optional<std::string> digest;
  if (sqlite_ == nullptr || file.settled_metadata.empty()) return digest;
  sqlite_->Query(
      "SELECT digest FROM digests_v1 WHERE path = ? AND metadata = ?",
      [&](Row& row) { digest = row.Text(); }, file.path.native(), file.settled_metadata);
  return digest;
}

void DigestCache::Remember(const Listing::Entry& file, const std::string& digest) {
  if (sqlite_ == nullptr || file.settled_metadata.empty()) return;
  sqlite_->Run("REPLACE INTO digests_v1 VALUES (?, ?, ?)", file.path.native(),
               file.settled_metadata, digest);
}

}  // namespace cairn::db

// Digests of input files by their metadata, so that a corpus is read once and not at every submit.
#pragma once

#include <memory>

#include "storage/db/sqlite.h"
#include "storage/files/content.h"

namespace cairn::db {

// A database of its own, as it is used off the scheduler's thread and may be lost at any time. If
// it cannot be read or written, files are just read again. For one thread at a time.
class DigestCache : public Listing::Cache {
 public:
  explicit DigestCache(const fs::path& path);
  ~DigestCache() override;

  std::optional<std::string> Find(const Listing::Entry& file) override;
  void Remember(const Listing::Entry& file, const std::string& digest) override;

 private:
  fs::path path_;
  std::unique_ptr<Sqlite> sqlite_;  // May be null.
};

}  // namespace cairn::db

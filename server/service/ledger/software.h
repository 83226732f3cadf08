// What attempts ran in: their environment, their Pythons and their packages. It is stored as the
// JSON that provenance.json has.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cairn/v1/client.pb.h"
#include "cairn/v1/worker.pb.h"
#include "server/service/ledger/ledger.h"
#include "server/service/store/store.h"
#include "storage/db/database.h"

namespace cairn::server {

void NoteSoftware(db::Database& db, const db::Attempt& attempt, const v1::Report& report);

std::optional<v1::Software> ParseSoftware(const std::string& json);

// Attempts from before the database was rebuilt, and a colleague's, are known only to the file.
std::optional<v1::Software> SoftwareInProvenance(const Store& store, const std::string& job_id,
                                                 uint32_t attempt);

// What a job's result was made in, or else what its last attempt ran in.
class LatestSoftware {
 public:
  void Look(const Ledger& ledger, core::JobIndex index);
  // It may read a file, so it is not for the engine's thread.
  std::optional<v1::Software> Get(const Store& store) const;

 private:
  std::string id_;
  uint32_t attempt_ = 0;
  std::string json_;
};

// One of two jobs that are compared.
struct ComparedSoftware {
  std::optional<v1::Software> software;
  bool counts = false;  // The content of the job's environment counts in its id.
};

void AddSoftwareDifferences(const ComparedSoftware& first, const ComparedSoftware& second,
                            v1::DiffResponse& response);

}  // namespace cairn::server

// The tables of what attempts ran in. Their JSON is that of server/service/ledger/software.h.
// Errors stick in the database, as all of its errors do.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "storage/db/database.h"

namespace cairn::db {

void SetSoftware(Database& database, JobIndex job, uint32_t attempt, const std::string& json);

// The JSON of each of the job's attempts that has any, by the attempt's number.
std::map<uint32_t, std::string> ReadSoftware(Database& database, JobIndex job);

}  // namespace cairn::db

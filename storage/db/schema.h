// The tables, and the way from each earlier version of them to this one.
#pragma once

#include "absl/status/status.h"
#include "storage/db/sqlite.h"

namespace cairn::db {

// Creates or migrates the tables in one transaction. Refuses a newer or a foreign database.
absl::Status Migrate(Sqlite& sqlite);

}  // namespace cairn::db

// Finds the edits that have made the results of some jobs stale. The engine only lists the files
// that the jobs ran, and the caller's thread then reads them.
#pragma once

#include <string>
#include <vector>

#include "server/service/engine/engine.h"
#include "server/service/ledger/addresses.h"
#include "server/service/ledger/edits.h"

namespace cairn::server {

// Looks at the targets, and at all jobs that they were made from. A target that matches nothing is
// passed over, since the caller is about to report that.
Edits FindEdits(Engine& engine, const Targets& targets);
Edits FindEdits(Engine& engine, const std::vector<std::string>& jobs);

}  // namespace cairn::server

// How well attempts use their hardware, as they report it.
#pragma once

#include <optional>

#include "cairn/v1/worker.pb.h"
#include "server/service/ledger/ledger.h"

namespace cairn::server {

// Takes the usage of a report on an attempt that is still its job's current one.
void NoteUsage(Ledger& ledger, const db::Attempt& attempt, const v1::Report& report);

// The latest that is known, also once the attempt has ended.
std::optional<v1::Usage> UsageOf(const Ledger& ledger, const db::Attempt& attempt);

}  // namespace cairn::server

// Finds the results that an edit has outdated, and keeps the records from which `cairn accept` can
// bring them back.
#pragma once

#include "server/service/submission/intake.h"

namespace cairn::server {

// Fills in the intake's `edits`, `moved` and `outdated`.
void FindOutdated(const Store& store, Intake& intake);

// To be called before the outdated results are discarded.
absl::Status KeepSupersededRecords(const Store& store, const Intake& intake);

// What the job had when an edit last discarded its results, if those files are still there.
// `discarded_through` is that of its history.
std::optional<core::StoredResult> ReadSuperseded(const Store& store, const std::string& job_id,
                                                 uint32_t discarded_through);

}  // namespace cairn::server

// Which results of a submission an edit has outdated, and the record from which `cairn accept`
// brings one back.
#pragma once

#include "server/service/intake.h"

namespace cairn::server {

// Fills in the intake's `edits`, `moved` and `outdated`.
void FindOutdated(const Workspace& workspace, Intake& intake);

// To be called before the outdated results are discarded.
absl::Status KeepSupersededRecords(const Workspace& workspace, const Intake& intake);

// What the job had when an edit last discarded its results, if those files are still there.
// `discarded_through` is that of its history.
std::optional<core::Salvage> ReadSuperseded(const Workspace& workspace, const std::string& job_id,
                                            uint32_t discarded_through);

}  // namespace cairn::server

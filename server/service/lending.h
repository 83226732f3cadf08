// Lends finished results to colleagues (docs/clusters.md) while the workspace stays closed. The
// shared folder is laid out like a workspace, but has only what borrowing.h needs: outputs, events,
// and provenance without the parameters. The link `shared` in the workspace leads to it.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"

namespace cairn::server {

struct LentJobs {
  int lent = 0;
  int withheld = 0;  // They have made an output private.
};

// Makes `folder` the shared folder, readable by `group` or else by everyone, and fills it.
absl::StatusOr<LentJobs> StartSharing(const Workspace& workspace, const fs::path& folder,
                                      std::optional<gid_t> group);

// Removes the shared folder, if there is one.
absl::Status StopSharing(const Workspace& workspace);

// Where the job is lent from; empty if nothing is shared.
fs::path LentFolder(const Workspace& workspace, const std::string& job_id);

// Brings the shared folder, if there is one, up to date with the job's provenance.json.
void UpdateLoan(const Workspace& workspace, const std::string& job_id);

}  // namespace cairn::server

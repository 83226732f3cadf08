// Which of this machine's files and folders a job must see inside its image.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/worker.pb.h"
#include "storage/files/file.h"

namespace cairn::worker {

// The paths to mount, of which none lies inside another. `folders` are further ones that the job
// needs, if they exist.
absl::StatusOr<std::vector<fs::path>> BindsFor(const fs::path& store, const v1::Assignment& job,
                                               const std::vector<fs::path>& folders);

}  // namespace cairn::worker

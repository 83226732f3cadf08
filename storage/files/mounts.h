// What kind of file system a folder is on.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "storage/files/file.h"

namespace cairn {

// Refuses a folder on a mount that is known to answer from a cache without asking its server, where
// one machine would not see another's lock. `mount_table` has the form of /proc/self/mounts.
absl::Status CheckChangesShowAtOnce(const fs::path& folder, std::string_view mount_table);

}  // namespace cairn

// What kind of file system a folder is on.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "storage/files/file.h"

namespace cairn {

// Refuses a folder on a network file system whose locks do not reach other machines, where two
// servers could open one database. `mount_table` has the form of /proc/self/mounts.
absl::Status CheckLocksAreShared(const fs::path& folder, std::string_view mount_table);

}  // namespace cairn

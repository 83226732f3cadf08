// Keeps other users out of a workspace. Parameters, job files, logs and code may all hold secrets.
#pragma once

#include "storage/files/file.h"

namespace cairn {

// Takes all rights to the workspace at `root` from the group and from others. A folder that also
// holds files that are not cairn's, or that belongs to someone else, stays as it is, and what cairn
// has in it is closed.
void CloseToOthers(const fs::path& root);

// Whether that worked for one of its folders. The file system or the folder's owner may not allow
// it.
bool IsClosedToOthers(const fs::path& folder);

}  // namespace cairn

// Keeps other users out of a workspace. Parameters, job files, logs and code may all hold secrets.
#pragma once

#include "proto/workspace/workspace.h"

namespace cairn {

// Takes all rights from the group and from others. A folder that also holds files that are not
// cairn's, or that belongs to someone else, stays as it is, and what cairn has in it is closed.
void CloseToOthers(const Workspace& workspace);

// False where the file system or the store's owner did not allow that.
bool IsClosedToOthers(const Workspace& workspace);

}  // namespace cairn

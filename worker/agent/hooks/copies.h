// Lets a process read staged files from their copies on the node's own disk
// (docs/writing/staging.md). The job keeps the original paths, so nothing that it makes can come to
// name a copy.
#pragma once

#include <sys/stat.h>

#include <cstdint>

namespace cairn::hooks {

void StartCopies();

// For a descriptor that has just been opened for reading. If its file has a copy, the descriptor is
// the copy's from now on.
void SwitchToCopy(int descriptor);

// Programs such as cp and tar make sure that what they have opened is the file that they meant. So
// the `status` of a copy's descriptor becomes that of the original.
void ShowOriginal(int descriptor, struct stat& status);

}  // namespace cairn::hooks

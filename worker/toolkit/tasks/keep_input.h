// For jobs that pass one of their inputs on as an output, such as `select`.
#pragma once

#include "storage/files/file.h"

namespace cairn::tasks {

// Makes the file or folder `input` an output at `path`, replacing what is there. A read-only file,
// as every job's output is, gets a hard link where the file system allows. Any other is copied:
// through a link, the user's file would become read-only, and a later edit would change the output.
absl::Status KeepInput(const fs::path& input, const fs::path& path);

}  // namespace cairn::tasks

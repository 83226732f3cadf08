// The worker's side of the library that it preloads into jobs (worker/agent/hooks).
#pragma once

#include <string>

#include "storage/files/file.h"

namespace cairn::worker {

// The installation's lib/cairn.
fs::path HooksFolder();

// Fails if the installation lacks the library, which the loader would merely pass over.
absl::Status CheckHooks();

// A value for LD_PRELOAD with the library after the `others`.
std::string WithHooks(const std::string& others);

}  // namespace cairn::worker

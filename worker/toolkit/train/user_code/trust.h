// A live module's checkpoint holds its code. Opening a file must not run a stranger's code, so it
// is run only if a training of this user's, or in this workspace, has run the same.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "absl/status/status.h"

namespace cairn::train {

// Both take a description's `live`.
void NoteAsTrusted(const nlohmann::json& live);
absl::Status CheckTrusted(const nlohmann::json& live);

}  // namespace cairn::train

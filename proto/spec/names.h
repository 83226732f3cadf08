// Which names and paths users may choose.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace cairn::spec {

// Names of inputs, axes, outputs and jobs (before their labels): letters, digits, '_' and '-',
// where any character beyond ASCII counts as a letter. They stand in references and become file
// names.
bool IsName(std::string_view name);

// `what` says what is being named, as in "job".
absl::Status CheckName(std::string_view name, std::string_view what);

// A relative path that stays inside the folder that it starts from.
absl::Status CheckInnerPath(std::string_view path);

}  // namespace cairn::spec

// Decodes a YAML file in any of the encodings that YAML allows, and refuses what it forbids.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace cairn::experiment {

// Turns UTF-8, UTF-16 or UTF-32 with any line ends into UTF-8 without a byte order mark, in which
// every line ends in '\n'. `name` is for messages.
absl::StatusOr<std::string> DecodeText(std::string bytes, std::string_view name);

}  // namespace cairn::experiment

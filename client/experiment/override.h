// Applies `--set KEY=VALUE` to the tree of an experiment file.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "client/experiment/document.h"

namespace cairn::experiment {

// The tree `root` with one value replaced or added. Other aliases of what changes stay as they
// were.
absl::StatusOr<const Node*> Override(Document& document, const Node& root,
                                     std::string_view assignment);

}  // namespace cairn::experiment

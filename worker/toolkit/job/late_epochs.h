// A warning that the built-in trainer and RETURNN's training share.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"

namespace cairn::job {

// Warns of epochs in `keep_epochs` that lie past `num_epochs`. That is no error, since a user may
// raise num_epochs later and reach them.
inline void WarnOfLateEpochs(const std::optional<std::vector<int64_t>>& keep_epochs,
                             int64_t num_epochs) {
  if (!keep_epochs) return;
  for (const int64_t epoch : *keep_epochs) {
    if (epoch <= num_epochs) continue;
    absl::PrintF("warning: keep_epochs has %d, but num_epochs is %d\n", epoch, num_epochs);
  }
}

}  // namespace cairn::job

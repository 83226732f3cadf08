#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"

namespace cairn::job {

// For a training's parameters. It is no error, since raising num_epochs can reach them.
inline void WarnOfLateEpochs(const std::optional<std::vector<int64_t>>& keep_epochs,
                             int64_t num_epochs) {
  if (!keep_epochs) return;
  for (const int64_t epoch : *keep_epochs) {
    if (epoch <= num_epochs) continue;
    absl::PrintF("warning: keep_epochs has %d, but num_epochs is %d\n", epoch, num_epochs);
  }
}

}  // namespace cairn::job

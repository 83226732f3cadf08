#pragma once

#include "absl/strings/str_format.h"
#include "worker/job/job.h"

namespace cairn::job {

// For a training's parameters. It is no error, since raising num_epochs can reach them.
inline void WarnOfLateEpochs(const Json& params) {
  for (const Json& epoch : params.at("keep_epochs")) {
    if (epoch <= params.at("num_epochs")) continue;
    absl::PrintF("warning: keep_epochs has %s, but num_epochs is %s\n", epoch.dump(),
                 params["num_epochs"].dump());
  }
}

}  // namespace cairn::job

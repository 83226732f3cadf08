// Tells trainings which checkpoints their clean-up must spare.
#pragma once

#include "proto/spec/compiler.h"
#include "proto/workspace/workspace.h"

namespace cairn::server {

absl::Status RecordWantedEpochs(const Workspace& workspace,
                                const spec::CompiledExperiment& experiment);

}  // namespace cairn::server

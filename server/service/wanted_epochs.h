// Tells trainings which checkpoints their clean-up must spare.
#pragma once

#include "proto/spec/compiler.h"
#include "proto/workspace/workspace.h"

namespace cairn::server {

class Engine;

// Adds what the experiment wants, before it is committed.
absl::Status RecordWantedEpochs(const Workspace& workspace,
                                const spec::CompiledExperiment& experiment);

// Takes back what only jobs that no experiment has any more wanted of unfinished trainings. If that
// fails, more is spared than is needed. The caller must not hold the engine's store_mutex.
void WithdrawUnwantedEpochs(Engine& engine);

}  // namespace cairn::server

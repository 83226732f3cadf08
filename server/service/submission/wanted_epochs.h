// Tells trainings which checkpoints their clean-up must spare.
#pragma once

#include "proto/spec/compiler/compiler.h"
#include "server/service/store/store.h"

namespace cairn::server {

class Engine;

// Adds what the experiment wants, before it is committed.
absl::Status RecordWantedEpochs(const Store& store, const spec::CompiledExperiment& experiment);

// A job that no experiment has any more needs no checkpoints. This takes back what such jobs wanted
// of unfinished trainings. If it fails, more is spared than is needed. The caller must not hold the
// engine's store_mutex.
void WithdrawUnwantedEpochs(Engine& engine);

}  // namespace cairn::server

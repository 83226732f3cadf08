// Turns a supervisor's account of how a job's processes ended into an outcome and a message.
#pragma once

#include "cairn/v1/worker.pb.h"
#include "storage/files/file.h"
#include "worker/agent/supervisor/protocol.h"

namespace cairn::worker {

// A success here only means that all ranks exited with 0. The caller has yet to check the inputs
// and to collect the outputs.
v1::Ending JudgeResult(const supervisor::Result& result, const v1::Assignment& job,
                       const fs::path& store, bool in_allocation);

}  // namespace cairn::worker

// The parts of jobs that only Python can do.
#pragma once

#include "worker/toolkit/job/job.h"

namespace cairn::train {

// Runs cairn/export/_job, which lists the requests, and gives its result.
absl::StatusOr<job::Json> AskPython(
    const job::Job& job, const job::Json& request,
    const std::optional<std::string>& returnn_python = std::nullopt);

}  // namespace cairn::train

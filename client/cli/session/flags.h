// Checks and converts the values of flags that several verbs have.
#pragma once

#include "absl/status/statusor.h"
#include "client/cli/session/arguments.h"
#include "worker/agent/agent.h"

namespace cairn::cli {

absl::StatusOr<double> SecondsOf(std::string_view flag, const std::string& text);

// Leaves `seconds` as it is if the flag was not given.
absl::Status ReadSeconds(std::string_view flag, const std::string& text, double& seconds);

// From the flags of `worker` and `run`.
absl::StatusOr<worker::Options> WorkerOptions(const Arguments& arguments);

}  // namespace cairn::cli

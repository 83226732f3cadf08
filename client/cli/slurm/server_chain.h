// `cairn server --slurm` runs the server as a chain of Slurm jobs, each of which submits the next.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/session/arguments.h"

namespace cairn::cli {

// Starts, renews or stops the chain of jobs, as --slurm says.
absl::Status SteerServerChain(const Arguments& arguments);

// What follows `cairn server` in each of the jobs.
std::vector<std::string> ServerJobArguments(const Arguments& arguments);

}  // namespace cairn::cli

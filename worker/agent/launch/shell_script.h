// How a `run` string is run, so that the job fails if any of its steps does (docs/writing/jobs.md).
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cairn::worker {

// The script with calls of the functions of worker/agent/hooks/strict.sh put in, at the places
// where the shell would pass over a failure. Every line keeps its number. Empty for a script of one
// plain command, which needs none of that.
std::string AddChecks(std::string_view script);

std::vector<std::string> ShellCommandLine(const std::string& script);

}  // namespace cairn::worker

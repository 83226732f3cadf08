// What shells ask for when Tab is pressed. The scripts in shells/ call `cairn complete`.
#pragma once

#include <string>
#include <vector>

namespace cairn::cli {

// The words that may stand for an argument such as JOB, TARGET or KIND and begin with `start`.
// None if the argument is a file, or the workspace does not answer at once.
std::vector<std::string> CandidatesFor(const std::string& argument, const std::string& start);

}  // namespace cairn::cli

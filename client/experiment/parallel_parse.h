// yaml-cpp reads about 4 MB a second, so a generated file of many jobs is read on several threads.
#pragma once

#include <string>

#include "client/experiment/document.h"

namespace cairn::experiment {

// Gives the same tree or error as `document.Parse(text)`.
absl::StatusOr<const Node*> ParseInParallel(Document& document, std::string text, unsigned threads);

}  // namespace cairn::experiment

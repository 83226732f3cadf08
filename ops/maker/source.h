// Generates the C++ source of a described op.
#pragma once

#include <map>
#include <string>

#include "ops/maker/description.h"

namespace cairn::maker {

inline constexpr const char* kMainSource = "op.cc";

// By file name, all that compiling kMainSource needs. The author's code is in files of its own,
// named after its fields, so the compiler's messages show the author's lines and line numbers.
std::map<std::string, std::string> GenerateSources(const Description& description);

}  // namespace cairn::maker

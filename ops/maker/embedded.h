// Files that are part of the program, so that it can build ops wherever it is installed.
#pragma once

#include <string_view>

namespace cairn {

// By its last name; CMakeLists.txt lists them.
std::string_view OpMakerFile(std::string_view name);

}  // namespace cairn

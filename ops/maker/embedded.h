// Files that are part of the program, so that it can build ops wherever it is installed.
#pragma once

#include <string_view>

namespace cairn {

// Gives a file's bytes by its name without any folder. CMakeLists.txt lists the files.
std::string_view OpMakerFile(std::string_view name);

}  // namespace cairn

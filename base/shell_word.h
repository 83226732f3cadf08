#pragma once

#include <string>
#include <string_view>

namespace cairn {

// `text` as one printable word for a shell, for commands that messages suggest.
std::string ShellWord(std::string_view text);

}  // namespace cairn

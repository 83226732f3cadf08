// Quotes text for a POSIX shell.
#pragma once

#include <string>
#include <string_view>

namespace cairn {

// `text` in single quotes, from which a shell reads back exactly those bytes.
std::string SingleQuoted(std::string_view text);

// `text` as one printable word for a shell, for commands that messages suggest.
std::string ShellWord(std::string_view text);

}  // namespace cairn

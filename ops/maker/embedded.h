// Files that are part of the program, so that it can build ops wherever it is installed.
#pragma once

#include <string_view>

namespace cairn::maker {

std::string_view InterfaceHeader();
std::string_view SupportHeader();
std::string_view BuiltinDescriptions();
std::string_view BuiltinArchive();

}  // namespace cairn::maker

// Random names, for temporary files, tokens and requests.
#pragma once

#include <string>

namespace cairn {

// Takes so many unpredictable bytes from the kernel, and gives two hex digits for each.
std::string RandomHex(int bytes);

}  // namespace cairn

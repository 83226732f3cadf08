// Reads the process's environment variables.
#pragma once

#include <cstdlib>
#include <string>

namespace cairn {

// Empty if it is not set.
inline std::string EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace cairn

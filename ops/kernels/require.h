// How kernels refuse bad input.
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string_view>

namespace cairn::ops {

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    Refuse(parts...);
  }
}

// Requires 0 <= lengths[i] <= limit, where `limit_name` says what the limit is.
inline void RequireLengths(std::string_view name, const int32_t* lengths, int64_t count,
                           int64_t limit, std::string_view limit_name) {
  for (int64_t i = 0; i < count; ++i) {
    Require(lengths[i] >= 0 && lengths[i] <= limit, name, "[", i, "] is ", lengths[i],
            " but must lie between 0 and ", limit, ", ", limit_name);
  }
}

}  // namespace cairn::ops

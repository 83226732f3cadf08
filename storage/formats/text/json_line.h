// Writing JSON Lines.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace cairn::formats {

// `json` on one line, with its line end. Bytes that are not UTF-8 become U+FFFD, so that an odd
// file name or a broken piece of a word cannot fail a job.
inline std::string JsonLine(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace cairn::formats

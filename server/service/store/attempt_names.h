// Takes apart the names in a job's folder, which AttemptPaths makes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace cairn::server {

// Splits "attempt-3.log" into 3 and ".log". The number is 0 for a name of any other form.
inline std::pair<uint32_t, std::string> SplitAttempt(std::string_view name) {
  uint32_t number = 0;
  if (!absl::ConsumePrefix(&name, "attempt-")) return {};
  const size_t end = std::min(name.find_first_of(".-"), name.size());
  if (!absl::SimpleAtoi(name.substr(0, end), &number)) return {};
  return {number, std::string(name.substr(end))};
}

}  // namespace cairn::server

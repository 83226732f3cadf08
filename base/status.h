// Helpers for passing absl::Status up the stack.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace cairn {

// Returns `status` with "context: " before its message; OK stays OK.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

// An error in what the user gave us, with a message joined from `parts`.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace cairn

#define CAIRN_RETURN_IF_ERROR(expression)                                                  \
  do {                                                                                     \
    if (absl::Status cairn_status = (expression); !cairn_status.ok()) return cairn_status; \
  } while (false)

#define CAIRN_JOIN_TOKENS(a, b) a##b
#define CAIRN_UNIQUE_NAME(prefix, line) CAIRN_JOIN_TOKENS(prefix, line)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define CAIRN_ASSIGN_OR_RETURN_AS(result, target, ...) \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define CAIRN_ASSIGN_OR_RETURN(target, ...) \
  CAIRN_ASSIGN_OR_RETURN_AS(CAIRN_UNIQUE_NAME(cairn_result_, __LINE__), target, __VA_ARGS__)

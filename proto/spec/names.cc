#include "proto/spec/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace cairn::spec {

bool IsName(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c >= 0x80;
  };
  return !name.empty() && name.size() <= 200 && name[0] != '-' &&
         std::ranges::all_of(name, allowed);
}

absl::Status CheckName(std::string_view name, std::string_view what) {
  if (IsName(name)) return absl::OkStatus();
  return Invalid("'", name, "' cannot name ", what.find_first_of("aeiou") == 0 ? "an " : "a ", what,
                 "; use up to 200 letters, digits, '_' and '-'");
}

absl::Status CheckInnerPath(std::string_view path) {
  bool inside = !path.empty() && path[0] != '/' && path.find('\0') == std::string_view::npos;
  for (const std::string_view part : absl::StrSplit(path, '/')) inside = inside && part != "..";
  if (inside) return absl::OkStatus();
  return Invalid("'", path, "' is outside the job's folder; give a relative path without '..'");
}

}  // namespace cairn::spec

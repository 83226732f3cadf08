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

absl::Status CheckExperimentName(std::string_view name) {
  const auto forbidden = [](unsigned char c) {
    return c == '/' || c == '[' || absl::ascii_iscntrl(c);
  };
  if (!name.empty() && name.size() <= 200 && name[0] != '.' &&
      std::ranges::none_of(name, forbidden)) {
    return absl::OkStatus();
  }
  return Invalid("'", name, "' cannot name an experiment; use up to 200 characters, without '/', ",
                 "'[' or a leading '.'");
}

std::string FullName::ToString() const {
  std::string text = name;
  char separator = '[';
  for (const auto& [axis, value] : labels) {
    text += std::exchange(separator, ',');
    absl::StrAppend(&text, axis, "=");
    for (const char c : value) {
      if (c == '\\' || c == ',' || c == ']') text += '\\';
      text += c;
    }
  }
  return labels.empty() ? text : text + "]";
}

std::optional<FullName> FullName::Parse(std::string_view text) {
  size_t at = text.find('[');
  FullName full = {.name = std::string(text.substr(0, at))};
  while (at < text.size() && text[at] != ']') {
    const size_t equals = text.find('=', at);
    if (equals == std::string_view::npos) return std::nullopt;
    const std::string_view axis = absl::StripAsciiWhitespace(text.substr(at + 1, equals - at - 1));
    std::string value;
    for (at = equals + 1; at < text.size() && text[at] != ',' && text[at] != ']'; ++at) {
      if (text[at] == '\\' && at + 1 < text.size()) ++at;
      value += text[at];
    }
    full.labels.emplace_back(axis, std::move(value));
  }
  if (!full.labels.empty() && at != text.size() - 1) return std::nullopt;
  return full;
}

absl::Status CheckInnerPath(std::string_view path) {
  bool inside = !path.empty() && path[0] != '/' && path.find('\0') == std::string_view::npos;
  for (const std::string_view part : absl::StrSplit(path, '/')) inside = inside && part != "..";
  if (inside) return absl::OkStatus();
  return Invalid("'", path, "' is outside the job's folder; give a relative path without '..'");
}

}  // namespace cairn::spec

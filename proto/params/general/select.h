// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::params {

struct Select {
  static constexpr std::string_view kKind = "select";

  enum class Mode { kMin, kMax };

  std::vector<std::string> metric;
  Mode mode = Mode::kMin;
  std::optional<std::vector<std::map<std::string, std::string>>> labels;
  std::optional<std::vector<std::string>> files;

  bool operator==(const Select&) const = default;
};
std::string_view NameOf(Select::Mode value);

}  // namespace cairn::params

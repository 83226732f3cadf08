// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::params {

struct Function {
  static constexpr std::string_view kKind = "function";

  std::string function;
  std::map<std::string, std::string> arguments;
  std::map<std::string, std::string> files;
  std::map<std::string, std::string> results;
  std::optional<std::vector<std::string>> source;
  std::optional<std::vector<std::string>> versioned_source;
  std::optional<std::vector<std::string>> origins;
  std::map<std::string, std::string> outputs;
  std::vector<std::string> values;
  std::vector<std::string> parts;

  bool operator==(const Function&) const = default;
};

}  // namespace cairn::params

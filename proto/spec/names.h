// Which names and paths users may choose.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace cairn::spec {

// Names of inputs, axes, outputs and jobs (before their labels): letters, digits, '_' and '-',
// where any character beyond ASCII counts as a letter. They stand in references and become file
// names.
bool IsName(std::string_view name);

// `what` says what is being named, as in "job".
absl::Status CheckName(std::string_view name, std::string_view what);

// An experiment's name may be any text that can be one folder's name and has no '['.
absl::Status CheckExperimentName(std::string_view name);

// A job's name with its place in a sweep, as in "train[rate=0.1,size=2]".
struct FullName {
  std::string name;
  std::vector<std::pair<std::string, std::string>> labels;  // Axis and value.

  // Puts a backslash before each backslash, comma and closing bracket in a value.
  std::string ToString() const;
  static std::optional<FullName> Parse(std::string_view text);
};

// A relative path that stays inside the folder that it starts from.
absl::Status CheckInnerPath(std::string_view path);

}  // namespace cairn::spec

// What a virtual or conda environment holds, read from its folders without starting anything.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn {

// The types of environment, as provenance names them.
inline constexpr std::string_view kVenvType = "venv";
inline constexpr std::string_view kCondaType = "conda";
inline constexpr std::string_view kImageType = "image";

// Gives one of those three. For any other path, the error says what it is instead, and what to
// give.
absl::StatusOr<std::string_view> TypeOfEnvironment(const fs::path& path);

using Package = std::pair<std::string, std::string>;  // Its name and its version.
using Packages = std::map<std::string, std::string>;

// The package that a name in site-packages (such as Foo_Bar-1.0.dist-info) or in conda-meta stands
// for. Nothing if it stands for none.
std::optional<Package> PythonPackageOf(std::string_view entry);
std::optional<Package> CondaPackageOf(std::string_view entry);

// What to append to the version of a package that came from no index, as in " (commit
// 3fa2c1d07b5e)". Such a package often changes without a new version. Empty for any other.
std::string OriginOf(const fs::path& dist_info);

// What `conda activate` does besides setting PATH.
struct Activation {
  static absl::StatusOr<Activation> Of(const fs::path& folder);

  std::map<std::string, std::string> variables;
  std::vector<fs::path> scripts;  // In the order in which they are sourced.
};

struct Installed {
  static absl::StatusOr<Installed> In(const fs::path& folder);

  std::string python_version;  // Empty for a conda environment without Python.
  Packages packages;
  Packages conda_packages;
  // The digest covers all the above and the activation, but not where the folder is
  // (docs/writing/ids.md).
  std::string digest;
};

}  // namespace cairn

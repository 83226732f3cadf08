// The PyTorch that this installation's trainer was compiled for. PyTorch's C++ API differs from one
// build to the next, so the trainer must not be loaded with any other.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn {

// lib/cairn of this installation, or of the build folder.
fs::path LibraryFolder();

// What deploy/package/pytorch.py wrote down when the trainer was compiled.
struct LinkedPyTorch {
  static absl::StatusOr<LinkedPyTorch> Read();

  // Looks only at files, so it takes no time. The error says what has changed, and the remedy.
  absl::Status CheckUnchanged() const;
  // "run `COMMAND`", with the command that makes the trainer fit its PyTorch again.
  std::string Remedy() const;

  std::string version;
  fs::path python;  // The Python that imports it. A small installation, for CPUs alone, has none.
  bool is_users;    // It is in an environment of the user's, and not in the installation.
  fs::path folder;  // The package `torch`.
  std::vector<fs::path> library_folders;  // Its own, and those of its CUDA libraries.
  std::string version_file;               // The text of its version.py.
  std::map<std::string, uintmax_t> library_sizes;
  // The clone that the installation was made from. It may be gone.
  fs::path clone;
  std::vector<std::string> repair;  // Arguments for ./dev, in which PREFIX is a placeholder.
};

}  // namespace cairn

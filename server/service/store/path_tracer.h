// Finds the parts of a workspace that a path depends on: those that it names, those that its
// symbolic links pass through, and those that a list of files refers to.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "proto/workspace/workspace.h"

namespace cairn::server {

// What is missing or unreadable leads nowhere, so nothing here fails.
class PathTracer {
 public:
  // How far a trace looks for further paths in what it finds. Each costs more than the one before.
  enum class Reach : uint8_t {
    kWorkspace,  // It opens no folder or file outside the store and results/.
    kFolders,    // It walks every folder, and searches short lists for paths.
    kLists,      // It also searches long lists, and follows each entry of a manifest.
  };

  struct Found {
    std::set<std::string> attempts;                    // From the store: AB/ID/attempt-N.
    std::set<std::string> results;                     // From results/: EXPERIMENT/JOB.
    std::set<std::pair<std::string, int64_t>> epochs;  // A training's id, and a checkpoint of it.
  };

  explicit PathTracer(const Workspace& workspace);

  // `path` is absolute.
  void Trace(const fs::path& path, Reach reach);
  void TraceManifest(const fs::path& manifest);
  // Traces the paths into the workspace that occur anywhere in a text, such as a command.
  void TraceText(std::string_view text);

  const Found& found() const { return found_; }

 private:
  fs::path Resolve(const fs::path& path, int links_followed = 0);
  void Note(const fs::path& path);
  bool IsInWorkspace(const fs::path& real) const;
  void SearchFile(const fs::path& real, Reach reach);
  void Walk(const fs::path& real, Reach reach);

  fs::path store_;
  fs::path results_;
  Found found_;
  absl::flat_hash_map<std::string, fs::path> real_folders_;
  absl::flat_hash_set<std::pair<std::string, Reach>> visited_;
};

}  // namespace cairn::server

// Whether the files that jobs ran are still what they were. Finding out takes trips to the file
// system, so it happens on the caller's thread.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/service/addresses.h"
#include "storage/db/digest_cache.h"

namespace cairn::server {

class Engine;

struct Edit {
  std::string text;  // As in "/home/me/train.py was edited".
  // Files are only missing. Running the job again would most likely fail, and lose its result.
  bool only_gone = false;
};

using Edits = std::map<db::SourcesIndex, Edit>;

// Two copies of a project share a job as long as its inputs are equal, whatever those import. A
// View says where the files of the copy that ran lie in another.
struct View {
  fs::path from;
  fs::path to;

  auto operator<=>(const View&) const = default;
};

// None if the job ran in the experiment's own copy.
std::optional<View> ViewOf(const core::Graph& graph, core::JobIndex job,
                           core::ExperimentIndex experiment);

// Points the files below `from` to their namesakes below `to`, where there are any.
void Relocate(const db::Sources& sources, const fs::path& from, const fs::path& to,
              db::Sources& moved);

// Looks at each file once.
class SourceChecker {
 public:
  explicit SourceChecker(const Workspace& workspace) : workspace_(workspace) {}

  std::optional<Edit> FindEdit(const db::Sources& sources, std::string_view verb = " was edited");
  // For a list that was relocated.
  std::optional<Edit> FindDifference(const db::Sources& moved) {
    return FindEdit(moved, " differs from the file that ran");
  }

  // The same list, with each file's present content accepted.
  db::Sources Accept(db::Sources sources, const std::optional<View>& view);

 private:
  const std::string& DigestNow(const std::string& path);
  bool Holds(const db::SourceFile& file);

  const Workspace& workspace_;
  std::optional<db::DigestCache> cache_;
  std::map<std::string, std::string> digests_;
};

// Of the targets, and all that they were made from. A target that matches nothing is passed over,
// as the caller is about to report it.
Edits FindEdits(Engine& engine, const Targets& targets);
Edits FindEdits(Engine& engine, const std::vector<std::string>& jobs);

}  // namespace cairn::server

// Whether the files that jobs ran are still what they were. Finding out takes trips to the file
// system, so it happens on the caller's thread.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/service/ledger/ledger.h"
#include "storage/db/digest_cache.h"

namespace cairn::server {

struct Edit {
  std::string text;  // As in "/home/me/train.py was edited".
  // Files are only missing. Running the job again would most likely fail, and lose its result.
  bool only_gone = false;
};

using Edits = std::map<db::SourcesIndex, Edit>;

// Two copies of a project share a job as long as its inputs are equal, even if the modules that
// those import differ. A View leads from the folder of the copy that ran to the folder of another,
// so that the files that ran can be compared with that other copy's.
struct View {
  fs::path from;
  fs::path to;

  auto operator<=>(const View&) const = default;
};

// None if the job ran in the experiment's own copy.
std::optional<View> ViewOf(const core::Graph& graph, core::JobIndex job,
                           core::ExperimentIndex experiment);

// `moved` starts as a copy of `sources`. Each file below `from` gets its path below `to` in it, if
// a file exists there.
void Relocate(const db::Sources& sources, const fs::path& from, const fs::path& to,
              db::Sources& moved);

// Compares lists of files with what is on disk now. It reads each file at most once.
class SourceChecker {
 public:
  explicit SourceChecker(const Store& store) : store_(store) {}

  std::optional<Edit> FindEdit(const db::Sources& sources, std::string_view verb = " was edited");
  // The same for a list that Relocate has pointed to another copy of the project.
  std::optional<Edit> FindDifference(const db::Sources& moved) {
    return FindEdit(moved, " differs from the file that ran");
  }

  // The same list, with each file's present content accepted.
  db::Sources Accept(db::Sources sources, const std::optional<View>& view);

 private:
  const std::string& DigestNow(const std::string& path);
  bool Holds(const db::SourceFile& file);

  const Store& store_;
  std::optional<db::DigestCache> cache_;
  std::map<std::string, std::string> digests_;
};

}  // namespace cairn::server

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

// Looks at each file once.
class SourceChecker {
 public:
  explicit SourceChecker(const Workspace& workspace) : workspace_(workspace) {}

  std::optional<Edit> FindEdit(const db::Sources& sources);

  // The same list, with each file's present content accepted.
  db::Sources Accept(db::Sources sources);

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

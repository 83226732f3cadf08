// The folder through which clients, server and workers find each other, and where all that cairn
// keeps lives. docs/running/workspace.md describes each file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn {

class Workspace {
 public:
  // `root` is absolute, and need not exist.
  explicit Workspace(fs::path root) : root_(std::move(root)) {}

  // $CAIRN_HOME, else the user's nearest .cairn upwards, else .cairn here. Creates nothing.
  static Workspace Locate();

  // Fails if Locate had to settle for a .cairn of another user, who could read what is put there
  // and run commands as this one.
  absl::Status CheckIsOurs() const;

  // Creates whatever is missing of the folder, its token and its identity, and closes it to other
  // users. Safe to race.
  absl::Status Create() const;

  const fs::path& root() const { return root_; }
  fs::path database() const { return root_ / "cairn.db"; }
  fs::path store() const { return root_ / "store"; }
  fs::path results() const { return root_ / "results"; }
  fs::path debug_folder() const { return root_ / "debug"; }
  fs::path token_file() const { return root_ / "token"; }
  fs::path identity_file() const { return root_ / "identity"; }
  fs::path endpoint_file() const { return root_ / "server.json"; }
  fs::path site_file() const { return root_ / "site.yaml"; }

 private:
  fs::path root_;
  bool is_foreign_ = false;
};

// The files of one rank of one attempt, as paths from the store.
struct AttemptPaths {
  AttemptPaths(std::string_view job_id, uint32_t attempt, uint32_t rank = 0);

  static fs::path JobFolder(std::string_view job_id);
  // These two take a path inside some attempt's work() or kept(). IsKept says whether it is in the
  // latter, and WrittenAs gives the path under which the job wrote the file, from its working
  // folder.
  static bool IsKept(const fs::path& stored);
  static fs::path WrittenAs(const fs::path& stored);

  fs::path work() const { return stem; }
  fs::path job_file() const { return stem + ".json"; }
  fs::path log() const { return stem + ".log"; }
  fs::path events() const { return stem + ".events"; }
  // Copies of what a command published, and resume states, each in a numbered folder.
  fs::path kept() const { return stem + ".kept"; }

  std::string stem;
};

std::string HostName();

}  // namespace cairn

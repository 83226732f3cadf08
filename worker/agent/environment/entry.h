// Starts a job's processes inside its environment (docs/writing/environments.md).
//
// Each process becomes `env -u ... [apptainer exec ... IMAGE] SHELL SCRIPT COMMAND...`. The script
// activates the environment and only then sets the job's own variables, so these win over an
// image's and an activation script's, and no secret among them stands on a command line.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/worker.pb.h"
#include "storage/files/file.h"
#include "worker/agent/supervisor/protocol.h"

namespace cairn::worker {

inline constexpr char kEntryScriptEnding[] = ".enter";

// What an attempt has on its node's own disk. Both are empty if it has nothing there.
struct LocalCopies {
  fs::path folder;
  fs::path image;
};

class EnvironmentEntry {
 public:
  // `inherited` is what the job would inherit without an environment, as NAME=VALUE.
  static absl::StatusOr<EnvironmentEntry> Plan(const fs::path& store, const v1::Assignment& job,
                                               const std::vector<std::string>& inherited,
                                               const LocalCopies& copies);

  // For a process that has the job's own variables and no others. They move into its script, which
  // lies beside its folder.
  absl::Status Wrap(supervisor::Process& process) const;

 private:
  using Variables = std::map<std::string, std::string>;

  absl::Status PlanImage(const fs::path& store, const v1::Assignment& job,
                         const Variables& inherited, const LocalCopies& copies);
  absl::Status PlanFolder(const v1::Assignment& job, const Variables& inherited);

  v1::EnvironmentCheck environment_;
  std::vector<std::string> passed_;  // The submitter's variables, if it is not the worker's.
  std::vector<std::string> words_;   // Up to the image or the shell.
  std::string image_;                // Empty for a folder.
  std::string activation_;           // Lines of the script.
};

// How many of the process's words only enter the environment; 0 if it has none.
size_t CountEntryWords(const supervisor::Process& process);

}  // namespace cairn::worker

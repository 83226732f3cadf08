// Slurm's command-line programs. An error carries Slurm's own words; kNotFound means that the
// program is not on PATH.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::slurm {

struct QueueEntry {
  std::string id;
  std::string state;  // As in PENDING.
  std::string name;
  std::string reason;
};

class Commands {
 public:
  // A command that is still running once `stopping` is set is given up.
  explicit Commands(const std::atomic<bool>& stopping) : stopping_(stopping) {}

  // The user's jobs whose names start so, oldest first, with those that ended a short while ago.
  absl::StatusOr<std::vector<QueueEntry>> List(const std::string& name_prefix) const;
  // Returns the job's id. After an error, the job may have been accepted all the same.
  absl::StatusOr<std::string> Submit(const std::string& script) const;
  absl::Status Cancel(const std::string& id, bool only_if_pending) const;

 private:
  absl::StatusOr<std::string> Run(std::vector<std::string> words,
                                  const std::string& input = "") const;

  const std::atomic<bool>& stopping_;
};

}  // namespace cairn::slurm

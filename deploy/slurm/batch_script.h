// What is handed to sbatch.
#pragma once

#include <string>

#include "deploy/slurm/sizing.h"

namespace cairn::slurm {

// What all of one workspace's allocations have in common.
struct Origin {
  fs::path workspace;
  fs::path program;
  std::string name_prefix;  // Of its Slurm jobs, and of no other workspace's.

  fs::path log_folder() const { return workspace / "slurm"; }
  fs::path log(const std::string& id) const { return log_folder() / (id + ".log"); }
};

std::string BatchScript(const Origin& origin, const site::Pool& pool, const Shape& shape);

}  // namespace cairn::slurm

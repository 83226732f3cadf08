// The ledger is all that the server knows: the scheduler, the database and the latest news of
// running jobs. The engine hands it to each task that it runs, and it may be used only during that
// task. The other files of this folder answer questions about it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "cairn/v1/state.pb.h"
#include "proto/spec/job/recipe.h"
#include "server/core/scheduler.h"
#include "server/service/store/store.h"
#include "storage/db/database.h"

namespace cairn::server {

struct Ledger {
  // What a running job last said. It is not worth a commit, and the job will say it again.
  struct Live {
    uint32_t attempt = 0;
    v1::Progress progress;
    std::optional<v1::Usage> usage;
    std::map<core::WorkerId, double> idle_gpu_seconds;  // For each node that has an idle GPU.
  };

  const Store& store;
  db::Database& db;
  core::Scheduler& scheduler;
  std::map<core::JobIndex, Live>& live;
  const std::string& alarm;  // Why the database cannot be written; empty while it can.
  core::Time now;
  double unix_seconds;

  const core::Graph& graph() const { return scheduler.graph(); }
  absl::StatusOr<spec::Recipe> RecipeOf(core::JobIndex job) const {
    return spec::Recipe::Parse(db.Recipe(job));
  }
};

// The path stays as the database has it, which is from the store.
inline v1::Output ToMessage(const db::Output& output) {
  v1::Output message;
  message.set_name(spec::NameWithoutLength(output.name));
  message.set_path(output.path);
  message.set_json(output.json);
  message.set_digest(output.digest);
  message.set_stamp(output.stamp);
  message.set_size_bytes(output.size_bytes);
  message.set_is_folder(output.is_folder);
  message.set_removed(output.removed);
  return message;
}

using db::IsPart;

// Whether the output belongs to the result of its job at that length. Parts and the resume state do
// not.
inline bool IsAtLength(const db::Output& output, uint32_t length) {
  return output.name != db::kResumeName && !IsPart(output.name) &&
         output.name == spec::NameAtLength(spec::NameWithoutLength(output.name), length);
}

}  // namespace cairn::server

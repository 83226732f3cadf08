// An intake is a submitted experiment together with all that the workspace already has of its jobs.
// Both `plan` and `submit` begin by making one (take_in.h). It changes nothing in the database.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/spec/compiler/compiler.h"
#include "server/service/ledger/edits.h"
#include "server/service/ledger/ledger.h"

namespace cairn::server {

// What the workspace already has of one submitted job.
struct Standing {
  std::optional<core::JobIndex> known;  // Unset if the database does not have the job.
  bool done = false;
  bool shared = false;      // Another experiment asks for it too.
  bool show_again = false;  // Its folder under results/ is out of date.
  bool borrowed = false;    // `stored` comes from a colleague.
  bool running = false;
  bool has_results = false;      // It has finished at some length, or has published or saved.
  bool is_being_redone = false;  // It has not finished since an edit discarded its results.
  bool follows_an_edit = false;  // As Scheduler::FollowsAnEdit.
  db::SourcesIndex sources = 0;
  uint32_t last_attempt = 0;
  uint32_t settled_attempt = 0;  // The last that gave a result, or that a rerun discarded.
  std::unique_ptr<core::StoredResult> stored;  // What was found in the store, if anything.

  // Whether `stored` takes the place of what the database has.
  bool Adopts() const {
    return stored != nullptr &&
           (borrowed ||
            stored->IsNewerThan({.last_attempt = last_attempt, .result_attempt = settled_attempt}));
  }
};

// Why a job's results are discarded.
struct Outdated {
  std::string reason;
  bool is_cause = false;  // If not, it only follows another outdated job of the submission.
};

struct Intake {
  spec::CompiledExperiment experiment;
  std::deque<Standing> standings;  // In the order of the experiment's jobs.
  std::vector<std::string> notes;
  std::string origin;  // The file that describes the experiment, if that is known.
  std::map<db::SourcesIndex, db::Sources> sources;  // The lists that the standings refer to.
  Edits edits;

  // The rest concerns few jobs, so these are maps from a job's position in the experiment.
  // The outputs that the database has, but that were deleted or altered on disk.
  std::map<size_t, std::vector<db::Output>> lost;
  // The recipe in the database, where it differs in something that does not count in the id.
  std::map<size_t, std::string> other_recipes;
  // Where the files that the job ran are now, if it comes from another copy of its project.
  std::map<size_t, db::Sources> moved;
  std::map<size_t, Outdated> outdated;
  // An edit for which the job is not redone now, because it is running or the files are only
  // missing.
  std::map<size_t, std::string> left_stale;
};

}  // namespace cairn::server

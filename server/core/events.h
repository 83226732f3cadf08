// What goes into the scheduler, and what comes out.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/core/cluster.h"
#include "server/core/graph.h"

namespace cairn::core {

struct AttemptKey {
  JobId job;
  uint32_t number = 0;

  bool operator==(const AttemptKey&) const = default;
};

// A job's result as its provenance.json in the store describes it. The database may not know it,
// because it was rebuilt or restored from a backup, or because the result is a colleague's. The
// fields that db::JobHistory also has mean the same here.
struct StoredResult {
  uint32_t last_attempt = 0;
  uint32_t result_attempt = 0;
  int32_t revision = 0;
  std::vector<uint32_t> finished;
  std::vector<db::Output> outputs;
  std::vector<std::string> consumed;  // The digest of the output that it got for each use.
  bool mixed = false;
  uint64_t basis = 0;
  uint32_t discarded_through = 0;
  db::Sources sources;
  bool superseded = false;
  uint64_t accepted = 0;
  std::vector<db::Point> points;
  std::string step_unit;

  // If it is not newer, the database knows better. For example, a rerun may have discarded it.
  bool IsNewerThan(const db::JobHistory& history) const {
    return last_attempt > history.last_attempt ||
           result_attempt > std::max(history.result_attempt, history.discarded_through);
  }
};

struct Submission {
  struct Entry {
    std::string name;
    db::Job job;  // Its producers are positions in the submission.
    uint32_t settings = 0;
    uint32_t length = 0;
  };

  std::string name;
  std::string request_id;
  std::vector<Settings> settings;
  // The jobs are asked for one at a time, producers first, so that their source can free each as it
  // goes.
  size_t job_count = 0;
  std::function<Entry()> next_job;
  std::vector<std::pair<JobId, StoredResult>> stored_results;
  std::string origin;
  std::vector<std::string> environment;  // For an embedded worker, as NAME=VALUE.
  // The jobs that now come from another copy of their project, with where their files are in that
  // copy.
  std::vector<std::pair<JobId, db::Sources>> moved;
  // The jobs whose results an edit has outdated, and which start afresh.
  std::vector<JobId> outdated;
  // If set, it takes the changes that add the jobs and their names, some thousands at a time, so
  // that a million are never held at once.
  std::function<void(db::Changes)> take_changes;
};

// A job, and the name by which the user meant it. Without one, all its names are meant.
struct Target {
  JobIndex job;
  std::optional<NameRef> name;
};

// What `cairn accept` does to one job.
struct Acceptance {
  Target target;
  // The result that the job had until an edit discarded it, if that is to come back.
  std::optional<StoredResult> superseded;
  // A job that the user has not named only follows one that they have. It can only get `superseded`
  // back, and only if the outputs that it uses are again what they were then.
  bool is_named = true;
  // The files that it ran, each with the content that is now accepted in its place.
  db::Sources sources;
};

// As v1::Report, which explains the fields.
struct Report {
  AttemptKey key;
  std::string master_address;
  uint32_t master_port = 0;
  std::vector<db::Point> points;
  std::vector<db::Output> published;  // With the resume state, as db::kResumeName.
  db::Sources sources;
  std::optional<db::Ending> ending;
  std::vector<db::Output> outputs;  // Under their stored names.
  bool back_off = false;
  bool at_deadline = false;
  std::vector<std::string> faulty_gpus;
  // With kOutputLost: the output that is missing, if the server has confirmed the worker's word.
  std::optional<db::Use> lost;
};

struct Command {
  enum class Type {
    kStop,
    kPreempt,  // Stop, with time to save its state.
    kAcknowledge,
    kStart,
    kDrain,
    // Leave out the acknowledgements before this command. The worker has dialled again and repeats
    // its reports, so it would get two for one report, and take the second for that of its next
    // report.
    kDropAcknowledgements,
    kDismiss,  // Close the connection: the worker was given up.
  };

  Type type;
  WorkerId worker;
  AttemptKey key;
  uint32_t node = 0;  // With kStart.
};

// To be committed, and only then carried out.
struct Effects {
  db::Changes changes;
  std::vector<Command> commands;
};

}  // namespace cairn::core

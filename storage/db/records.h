// What the database keeps, as plain values: the scheduler is loaded from a Snapshot and describes
// all it does as Changes.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "proto/spec/job/job_id.h"
#include "proto/spec/job/settings.h"
#include "storage/db/sources.h"

namespace cairn::db {

// Jobs, experiments, settings and lists of sources are numbered from 0 without gaps, and never
// deleted. A job's producers have lower numbers than it has.
using JobIndex = uint32_t;
using ExperimentIndex = uint32_t;
using SettingsIndex = uint32_t;
using SourcesIndex = uint32_t;  // 0 is the empty list.

using spec::Fingerprint;
using spec::JobId;

// The outcomes have the numbers of v1::Outcome, which explains them. The numbers are stored.
enum class Outcome : uint8_t {
  kNone = 0,
  kSucceeded = 1,
  kError = 2,
  kOutOfMemory = 3,
  kOutOfTime = 4,
  kSilent = 5,
  kPreempted = 6,
  kWorkerLost = 7,
  kCancelled = 8,
  kLaunchFailed = 9,
  kInputChanged = 10,
  kOutputLost = 11,
  kReturned = 12,
  kGpuFault = 13,
  kStalled = 14,
};

// The name under which a job's resume state is kept among its outputs. No output can have it.
inline constexpr std::string_view kResumeName = ".resume";

// A part is an output that a job publishes while it runs, such as checkpoints.3. Unlike a whole
// output, it is the same however far the job then runs.
inline bool IsPart(std::string_view output) {
  return output != kResumeName && output.find('.') != std::string_view::npos;
}

struct Output {
  std::string name;
  std::string path;  // From the store; empty for a value.
  std::string json;  // Of a value.
  std::string digest;
  // While its files' names, sizes and times give this, they need not be read again.
  std::string stamp;
  int64_t size_bytes = 0;
  bool is_folder = false;
  bool removed = false;
  uint32_t attempt = 0;
};

struct Use {
  JobIndex producer;
  std::string output;
};

struct Job {
  JobId id;
  std::string kind;
  uint32_t ranks = 1;
  std::vector<Use> uses;
  std::string recipe;  // Not in a Snapshot.
  uint64_t recipe_fingerprint = 0;
};

// What has happened to a job. Whether it waits, is ready or is blocked follows from the graph.
struct JobHistory {
  std::vector<uint32_t> finished;  // The lengths it has reached; {0} for a kind without a length.
  std::string failure;             // Not empty once it has failed for good.
  uint32_t last_attempt = 0;
  uint32_t starts = 0;
  uint32_t failures = 0;  // Attempts that failed by its own fault since it last made progress.
  uint32_t result_attempt = 0;     // The last attempt that succeeded.
  uint32_t discarded_through = 0;  // A rerun or an edit has discarded the attempts up to this one.
  int32_t revision = 0;            // The revision that its kind had when it succeeded.
  // Failures have raised the job's limits to `grown_to`. That holds for as long as its names ask
  // for `grown_from`, so a user's change of the settings starts over.
  SettingsIndex grown_from = 0;
  std::optional<SettingsIndex> grown_to;
  bool held = false;
  // How often progress has reset `failures` or `losses` since the job last published a new output.
  // The column is called `reprieves`.
  uint32_t count_resets = 0;
  uint64_t basis = 0;  // One fingerprint of all the outputs that its last attempt used.
  // It has resumed from a state that was made from other outputs than it used afterwards.
  bool mixed = false;
  std::vector<std::string> lost_parts;  // These are made again only if a job comes to need one.
  SourcesIndex sources = 0;  // The files that ran in all the attempts that its outputs come from.
  bool superseded = false;   // It was an edit, and not a rerun, that last discarded its results.
  uint64_t accepted = 0;     // The Graph::DoubtOf that the user has waived with `cairn accept`.
  uint32_t losses = 0;       // Attempts in a row that ended with the loss of a worker.
};

// One entry of an experiment: the name by which it knows a job, and what it asks of that job. A job
// may have many names, in one experiment or in several, and it runs for as long as one of them that
// is not cancelled asks for more than it has done.
struct JobName {
  std::string text;  // As in "train[rate=0.1]".
  JobIndex job = 0;
  SettingsIndex settings = 0;
  uint32_t length = 0;  // How far the job is to run, such as a number of epochs; 0 for most kinds.
  bool cancelled = false;

  bool operator==(const JobName&) const = default;
};

struct Experiment {
  std::string name;
  uint64_t submission = 0;  // Rises with each submit; 0 once forgotten.
  std::string request_id;
  std::string origin;  // The file that describes it, if that is known.
};

// Where one node of an attempt runs.
struct Place {
  std::string worker_instance;
  std::string worker_name;
  bool embedded = false;
  std::vector<std::string> gpus;
  bool vacated = false;  // Its node has ended before the rest of the gang, and others may use it.
  // By these, a restarted server keeps other workers of the machine off the same cards.
  std::vector<std::string> gpu_uuids;
};

struct Ending {
  Outcome outcome = Outcome::kNone;
  std::string message;
  uint32_t failed_rank = 0;
  double seconds = 0;
  double cpu_seconds = 0;
  int64_t peak_memory_bytes = 0;
  std::optional<double> gpu_busy_seconds;  // Summed over its GPUs, if that was measured.
};

struct Attempt {
  JobIndex job = 0;
  uint32_t number = 0;
  uint32_t length = 0;
  SettingsIndex settings = 0;
  // It counts against this experiment's share of the cluster. If no name wants the attempt any
  // more, forgetting this experiment stops it.
  ExperimentIndex experiment = 0;
  std::vector<Place> places;  // By node.
  bool open = true;
  bool cancelled = false;
  bool progressed = false;  // It has published a new output, or saved a new resume state.
  Ending ending;  // While the attempt is open, this holds the first failure among its nodes.
  // Filled in by the database.
  double started_unix_seconds = 0;
  std::string code;
  SourcesIndex sources = 0;  // As far as its worker has reported.
};

struct Point {
  std::string curve;
  int64_t step = 0;
  double value = 0;
};

// The digest of the output that an attempt got for one of its job's uses.
struct Consumed {
  JobIndex job;
  uint32_t attempt;
  uint32_t use;
  std::string digest;
};

// All that the scheduler keeps in memory.
struct Snapshot {
  struct Made {
    JobIndex job;
    std::string name;
    uint64_t fingerprint;
  };

  std::vector<spec::Settings> settings;
  std::vector<Sources> sources;
  std::deque<Job> jobs;
  std::deque<std::pair<JobIndex, JobHistory>> histories;
  std::deque<Made> outputs;       // Those whose files are there.
  std::deque<Consumed> consumed;  // By open attempts, and by each job's result_attempt.
  std::vector<Experiment> experiments;
  std::vector<std::vector<JobName>> names;  // By experiment.
  std::vector<Attempt> open_attempts;
};

// clang-format off
struct AddSettings { SettingsIndex index; spec::Settings settings; };
struct AddSources { SourcesIndex index; Sources sources; };
struct AddJob { JobIndex index; Job job; };
struct SetRecipe { JobIndex job; std::string recipe; uint64_t fingerprint; };
struct SetHistory { JobIndex job; JobHistory history; };
struct SetExperiment { ExperimentIndex index; Experiment experiment; };
// The names that the list leaves out are retired: users can still look their jobs up by them. With
// `forget`, they cannot.
struct SetNames { ExperimentIndex experiment; std::vector<JobName> names; bool forget; };
struct SetCancelled { ExperimentIndex experiment; uint32_t position; bool cancelled; };
// Also records the code and the outputs that the attempt gets.
struct OpenAttempt { Attempt attempt; };
struct UpdateAttempt { Attempt attempt; };
struct EraseAttempt { JobIndex job; uint32_t number; };
struct SetOutput { JobIndex job; Output output; };
// Keeps its digest, for provenance.
struct RemoveOutput { JobIndex job; std::string name; };
// An empty `unit` of the steps leaves it as it is.
struct AddPoints { JobIndex job; std::vector<Point> points; std::string unit; };
// Erases its outputs and curves.
struct DiscardResults { JobIndex job; };
// clang-format on

using Change = std::variant<AddSettings, AddSources, AddJob, SetRecipe, SetHistory, SetExperiment,
                            SetNames, SetCancelled, OpenAttempt, UpdateAttempt, EraseAttempt,
                            SetOutput, RemoveOutput, AddPoints, DiscardResults, Consumed>;
using Changes = std::deque<Change>;

}  // namespace cairn::db

// The graph of all jobs in a workspace, and the state of each.
//
// A job is known by its id, and exists once however many experiments have it. An experiment is a
// list of names (db::JobName), each of which points to a job and asks for it to be run. Only what
// has happened to a job is stored. Whether it waits, is ready or is blocked is derived here from
// that history, from its names and from the jobs whose outputs it uses, its producers.
//
// A job's length is how far it is to run, such as a training's number of epochs. It is no part of
// the id, so a longer run goes on from a shorter one. For most kinds it is 0.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "base/index_set.h"
#include "storage/db/records.h"

namespace cairn::core {

using db::ExperimentIndex;
using db::JobId;
using db::JobIndex;
using db::Outcome;
using db::SettingsIndex;
using db::SourcesIndex;
using spec::Settings;

// The states have the numbers of v1::JobState, which explains them.
enum class State : uint8_t {
  kNew = 1,
  kWaiting,
  kReady,
  kRunning,
  kDone,
  kFailed,
  kBlocked,
  kCancelled,
  kHeld,
};

class StateCounts {
 public:
  uint64_t& operator[](State state) { return counts_[static_cast<size_t>(state)]; }
  uint64_t operator[](State state) const { return counts_[static_cast<size_t>(state)]; }
  StateCounts& operator+=(const StateCounts& other);
  bool operator==(const StateCounts&) const = default;

 private:
  std::array<uint64_t, static_cast<size_t>(State::kHeld) + 1> counts_{};
};

// Stands for the name of a kind or an output. A million jobs share a few such names, so each text
// is kept once, and Graph::text gives it back.
using Symbol = uint32_t;

// Finds one name: its experiment, and its position in that experiment's list.
struct NameRef {
  ExperimentIndex experiment;
  uint32_t position;

  auto operator<=>(const NameRef&) const = default;
};

// A job's need for one output of another job.
struct Use {
  enum class Standing : uint8_t {
    kPending,  // The output is not there yet, and its producer may still make it.
    kMet,      // The output is there.
    kBroken,   // The output is missing, and its producer will not run unless a user steps in.
  };

  JobIndex producer;
  Symbol output;
  uint64_t consumed = 0;  // The fingerprint that the output had when the job's result was made.
  Standing standing = Standing::kPending;
};

struct Job {
  // An output that the job has made, and whose files are still there.
  struct Made {
    Symbol name;
    uint64_t fingerprint;
  };
  // Another job that uses an output of this one, and the position of that among its uses.
  struct Consumer {
    JobIndex job;
    uint32_t use;
  };
  struct Past {
    db::JobHistory history;
    std::vector<Made> outputs;  // Sorted by symbol.
  };

  JobId id;
  Symbol kind;
  uint32_t ranks;
  // Tells whether a submission changes what the id leaves out, such as an input's path.
  uint64_t recipe_fingerprint;
  // Null while nothing has happened to the job, which saves memory in a large sweep.
  std::unique_ptr<Past> past;
  std::vector<Use> uses;
  std::vector<Consumer> consumers;
  absl::InlinedVector<NameRef, 2> names;
  bool running = false;
  bool dirty = false;  // Its history has changed since Graph::TakeChanges.

  // Graph::Settle derives the rest.
  State state = State::kNew;
  uint32_t pending_uses = 0;
  uint32_t broken_uses = 0;
  // What its names ask for. Where they differ, it is the more generous of each setting.
  SettingsIndex requested = 0;
  // The shortest length that a name asks for and the job has not reached.
  uint32_t next_length = 0;
  // The experiment that asks for `next_length`, against whose share of the cluster the next attempt
  // counts. It is unset, and the job does not start, if no experiment that is awake wants more.
  std::optional<ExperimentIndex> runs_for;

  const db::JobHistory& history() const;
  const std::vector<Made>& outputs() const;
  bool HasFinished(uint32_t length) const;
  // Whether so many workers in a row were lost under it that it may be what takes them down.
  bool IsSuspect() const;
  // What its next attempt gets: the requested settings, with any limits that failures have raised.
  SettingsIndex settings() const;
};

struct Experiment {
  db::Experiment record;
  std::vector<db::JobName> names;
  // The state that each name shows. It differs from the job's if the name is cancelled, or asks for
  // a length that the job has already reached.
  std::vector<State> states;
  StateCounts counts;
  // No job is started for an experiment that is asleep. The server inside a `cairn run` loads all
  // experiments asleep, so that it runs only what it is then asked to run.
  bool asleep = false;
};

// A method that changes the graph only marks the jobs that it affects, and Settle then derives
// their states. Each change is also described for the database, and TakeChanges gives that list.
class Graph {
 public:
  // Takes all but the attempts out of `snapshot`. `asleep` is for each of its experiments.
  Graph(db::Snapshot& snapshot, bool asleep);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  size_t job_count() const { return jobs_.size(); }
  const Job& job(JobIndex index) const { return jobs_[index]; }
  const std::deque<Experiment>& experiments() const { return experiments_; }
  const db::JobName& name(NameRef ref) const {
    return experiments_[ref.experiment].names[ref.position];
  }
  State state(NameRef ref) const { return experiments_[ref.experiment].states[ref.position]; }
  const Settings& settings(SettingsIndex index) const { return settings_[index]; }
  const db::Sources& sources(SourcesIndex index) const { return sources_[index]; }
  bool has_sources() const { return sources_.size() > 1; }
  const std::string& text(Symbol symbol) const { return symbols_[symbol]; }

  std::optional<JobIndex> FindJob(const JobId& id) const;
  // A forgotten experiment is not found.
  std::optional<ExperimentIndex> FindExperiment(std::string_view name) const;
  // A short form of the output's digest, or 0 if the output is not there.
  uint64_t FingerprintOf(JobIndex job, Symbol output) const;
  uint64_t FingerprintOf(JobIndex job, std::string_view output) const;

  // Whether any of these jobs will get further without a user's help: it runs or is about to, or it
  // waits for a job that does, even one that runs for another experiment.
  bool AnyCanProgress(std::vector<JobIndex> jobs) const;

  // Whether the output that a result was made from has since been rebuilt differently, or is being
  // rebuilt after an edit.
  bool IsOutdated(const Use& use) const;
  // A doubt is a number that sums up why a job's result may be out of date: it used outputs that
  // are outdated, its history is `mixed`, or it was made before the present `revision` of its kind.
  // It is 0 if there is no such reason. `cairn accept` stores the number, so a new reason, which
  // gives another number, makes the result stale again.
  uint64_t DoubtOf(const Job& job, int revision) const;
  // For each job, whether its result is out of date: its sources `were_edited`, there is a doubt
  // that the user has not accepted, or it was made from a result that is out of date.
  std::vector<bool> FindStale(const std::map<std::string, int>& revisions,
                              absl::FunctionRef<bool(SourcesIndex)> were_edited) const;

  // Equal values share one index. These give it, and add the value if it is new.
  SettingsIndex Intern(const Settings& settings);
  SourcesIndex Intern(const db::Sources& sources);
  // Makes room for this total number of jobs.
  void Reserve(size_t jobs) { job_by_id_.Reserve(jobs); }
  JobIndex AddJob(db::Job record);
  void SetRecipe(JobIndex job, std::string recipe, uint64_t fingerprint);
  db::JobHistory& EditHistory(JobIndex job);
  void SetRunning(JobIndex job, bool running);
  void SetConsumed(JobIndex job, const std::vector<uint64_t>& fingerprints);
  void SetOutput(JobIndex job, db::Output output);
  void RemoveOutput(JobIndex job, std::string_view name);
  void DiscardResults(JobIndex job);

  // Adds the experiment, or replaces the one of the same name, and gives it the next submission
  // number.
  ExperimentIndex Submit(db::Experiment record, std::vector<db::JobName> names, bool wake = true);
  void Forget(ExperimentIndex experiment);
  void Wake(ExperimentIndex experiment);
  void SetCancelled(NameRef ref, bool cancelled);

  // Adds a change to what TakeChanges gives. It is for what the graph does not hold itself, such as
  // attempts and curves.
  void Record(db::Change change) { changes_.push_back(std::move(change)); }

  // Derives the states of the jobs that have changed, and of those that depend on them.
  void Settle();

  // Each of these three gives what has gathered since it was last called.
  // The changes that the database must store.
  db::Changes TakeChanges();
  // The jobs whose state Settle has derived again, whether or not it came out differently.
  std::vector<JobIndex> TakeRefreshed() { return std::exchange(refreshed_, {}); }
  // The names whose state has changed, each with the state that it had before.
  std::vector<std::pair<NameRef, State>> TakeTransitions() {
    return std::exchange(transitions_, {});
  }

 private:
  Symbol Intern(std::string_view text);
  JobIndex Insert(const db::Job& record);
  void PutOutput(JobIndex job, Symbol name, uint64_t fingerprint);
  void ReplaceNames(ExperimentIndex index, std::vector<db::JobName> names);
  // Marks the job for Settle.
  void Touch(JobIndex job, bool outputs_changed = false);
  void RefreshTouchedBefore(JobIndex end);
  void Refresh(JobIndex index);
  bool CombineNames(Job& job);
  void UpdateStanding(JobIndex consumer, Use& use);
  void UpdateNameStates(const Job& job);

  std::deque<Job> jobs_;
  IndexSet<std::deque<Job>, JobId, &Job::id> job_by_id_{jobs_};
  std::deque<Experiment> experiments_;
  std::map<std::string, ExperimentIndex, std::less<>> experiment_by_name_;
  uint64_t last_submission_ = 0;
  std::deque<Settings> settings_;
  std::map<Settings, SettingsIndex> settings_by_value_;
  std::deque<db::Sources> sources_;
  std::multimap<size_t, SourcesIndex> sources_by_hash_;
  std::deque<std::string> symbols_;
  absl::flat_hash_map<std::string_view, Symbol> symbol_by_text_;

  // The touched jobs, as a heap with the lowest index on top. Producers have lower indexes than
  // their consumers, so each job is refreshed only once.
  std::vector<JobIndex> unsettled_;
  enum class Touched : uint8_t { kNo, kYes, kOutputsToo };
  std::vector<Touched> touched_;

  db::Changes changes_;
  std::vector<JobIndex> dirty_;
  std::vector<JobIndex> refreshed_;
  std::vector<std::pair<NameRef, State>> transitions_;
};

}  // namespace cairn::core

// The scheduler: a state machine without I/O, clock or threads. Its owner feeds it events, calls
// Dispatch, commits the changes, and only then carries out the commands. If the commit fails, it
// throws the scheduler away and loads another.
//
// scheduler.cc has the workers' comings and goings, attempts.cc the life of an attempt, failures.cc
// what follows a failed one, steering.cc what users ask for, and results.cc how results are
// discarded and brought back.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/core/cluster.h"
#include "server/core/events.h"
#include "server/core/graph.h"
#include "server/core/placement.h"

namespace cairn::core {

struct Policy {
  // A worker that has been silent for this long is given up, and its jobs run elsewhere.
  Time lease{30'000};
  // The server is inside a `cairn run`. It starts only what is submitted from now on, and it fails
  // a job that no worker fits, since no other worker will come.
  bool embedded = false;
  // Whether workers can dial the server. If they cannot, their silence means nothing.
  bool reachable = true;
  // The present revision of each kind. A result of an earlier revision is stale.
  std::map<std::string, int> revisions;
  // How long the first attempt of a gang may make no progress, unless the job sets `needs.silence`.
  // 0 means for ever.
  Time stall = std::chrono::minutes(30);
};

// A run of a job that has not ended yet.
struct Attempt {
  // The part of the attempt that runs on one worker.
  struct Node {
    WorkerId worker = 0;
    bool sent = false;  // The command to start it has been given.
    bool ended = false;
    // Its last report is acknowledged only when the whole attempt is on disk, so that a restart in
    // between loses no outputs.
    bool awaits_acknowledgement = false;
  };

  db::Attempt record;
  std::vector<Node> nodes;
  std::vector<uint64_t> consumed;   // The fingerprint of the output that it got for each use.
  std::vector<db::Output> outputs;  // They become the job's once every node has succeeded.
  std::string master_address;       // Where the other nodes of a gang meet node 0.
  uint32_t master_port = 0;
  // It was sent before its worker had room (Placement::ahead), and has not been heard of since.
  bool ahead = false;
  bool stopping = false;
  Time started{};  // 0 if that was before the server started.
  // If a worker's deadline ended it: the whole time that this worker had (WorkerOffer::span).
  Time cut_span{};
};

inline std::vector<std::string> HeldGpus(const db::Place& place) {
  return place.vacated ? std::vector<std::string>() : place.gpus;
}

struct SubmitResult {
  ExperimentIndex experiment = 0;
  std::vector<db::JobName> retired;  // The earlier submission's names that this one lacks.
  size_t dropped = 0;            // Jobs that only the earlier submission wanted, not yet started.
  std::vector<JobIndex> strays;  // Such jobs that are running. They are left to finish.
  std::vector<JobIndex> overshooting;  // Running to a greater length than any name asks for.
};

class Scheduler {
 public:
  Scheduler(db::Snapshot snapshot, Policy policy, Time now);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  const Policy& policy() const { return policy_; }
  const Graph& graph() const { return graph_; }
  const Cluster& cluster() const { return cluster_; }
  const Placer& placer() const { return placer_; }
  const std::map<JobIndex, Attempt>& attempts() const { return attempts_; }  // The open ones.
  // The attempt of that key if it is open and this worker has a node of it that has not ended.
  const Attempt* Current(WorkerId worker, const AttemptKey& key) const;

  // The present revision of the job's kind.
  int RevisionOf(const Job& job) const;
  // Whether the result was made from an output that an edit has since outdated.
  bool FollowsAnEdit(JobIndex job) const;
  // The environment variables that the experiment's jobs get on the worker inside a `cairn run`. If
  // it is null, they get that worker's own.
  const std::vector<std::string>* EnvironmentOf(ExperimentIndex experiment) const;

  // How long the attempt may make no progress before it is stopped. 0 means for ever.
  Time StallLimitOf(const db::Attempt& attempt) const;

  // The events that come from users. A method that gives targets gives those that it has changed.

  // With `keep_earlier_as`, the experiment that it replaces lives on under that name.
  SubmitResult Submit(Submission submission, const std::string& keep_earlier_as = "");
  std::vector<Target> Retry(const std::vector<Target>& targets);
  std::vector<Target> Rerun(const std::vector<Target>& targets, bool with_followers);
  // Producers come first in `acceptances`.
  std::vector<Target> Accept(std::vector<Acceptance> acceptances);
  std::vector<Target> Cancel(const std::vector<Target>& targets);
  std::vector<Target> Hold(const std::vector<Target>& targets, bool held);
  void Forget(ExperimentIndex experiment);
  // The output's files are gone or altered. The job runs again if a name still asks for it. For a
  // lost part, such as one checkpoint, it runs again only once another job needs that part.
  void LoseOutput(JobIndex job, std::string_view name);
  // Gives up the files of a job without names, which is not running.
  void Collect(JobIndex job);
  void Drain(WorkerId worker);

  // The events that come from workers. A worker that was given up must Join again, with the
  // attempts that it has `held` meanwhile. Join gives 0 if that worker has already joined on a
  // newer connection.
  WorkerId Join(WorkerOffer offer, const std::vector<AttemptKey>& held, bool draining, Time now);
  void Renew(WorkerId worker, Time now);
  void NoteGpu(WorkerId worker, const std::string& gpu, std::string unavailable);
  void NoteStaged(WorkerId worker, std::set<uint64_t> fingerprints);
  void Receive(WorkerId worker, Report report, Time now);
  void Disconnect(WorkerId worker, Time now);

  // Ends a node whose kStart command could not be carried out.
  void Abandon(WorkerId worker, const AttemptKey& key, db::Ending ending);

  // Gives up workers whose lease has run out, and starts what can start.
  void Dispatch(Time now);
  // When Dispatch next has something to do without any event.
  std::optional<Time> NextDeadline() const { return cluster_.NextDeadline(); }

  Effects TakeEffects();
  std::vector<std::pair<NameRef, State>> TakeTransitions() { return graph_.TakeTransitions(); }

 private:
  void Restore(db::Snapshot& snapshot, Time now);
  void Lose(WorkerId worker, std::string_view why);
  bool MayGiveUp(const Worker& worker) const;
  void MeetDeadlines(Time now);
  void FailMisfits();
  void DrainIdle(Time now);
  void Settle();

  void Open(const Placement& placement);
  void StartNodes(Attempt& attempt);
  void TakeResultsSoFar(Attempt& attempt, Report& report);
  void AddSources(const Attempt& attempt);
  void EndNode(Attempt& attempt, uint32_t node, db::Ending ending);
  void Stop(Attempt& attempt);
  void CloseIfEnded(JobIndex job);
  void Conclude(Attempt& attempt);
  void Succeed(Attempt& attempt);
  void JudgeFailure(const Attempt& attempt);
  void Fail(const Attempt& attempt);
  void CountLoss(const Attempt& attempt);
  void Grow(JobIndex job, const db::Ending& ending);
  int64_t GrownTimeMs(const Job& job) const;
  int64_t GrownMemory(const Job& job, int64_t peak_bytes) const;
  void AskForMoreTime(Attempt& attempt);
  bool TryElsewhere(const Attempt& attempt);
  void NoteLaunch(WorkerId worker, JobIndex job, Time now);
  bool IsDiscarded(const Attempt& attempt) const;
  AttemptKey KeyOf(const Attempt& attempt) const;

  void Adopt(JobIndex job, StoredResult stored, std::string_view why);
  void Discard(JobIndex job, bool superseded);
  bool HasSameUses(JobIndex job, const StoredResult& stored) const;
  std::vector<db::JobName> AddJobs(Submission& submission);
  bool RemakeLostParts(JobIndex consumer);
  bool Revive(JobIndex job);
  bool Uncancel(const Target& target);
  bool IsWanted(JobIndex job) const;
  void PassOn(Attempt& attempt, ExperimentIndex experiment);
  void CancelIfUnwanted(JobIndex job);
  std::vector<NameRef> NamesOf(const Target& target) const;

  Policy policy_;
  Graph graph_;
  Cluster cluster_;
  Placer placer_;
  std::map<JobIndex, Attempt> attempts_;
  std::map<JobIndex, WorkerId> launch_failed_on_;
  std::map<ExperimentIndex, std::vector<std::string>> environments_;
  std::vector<Command> commands_;
  std::vector<ExperimentIndex> just_submitted_;  // Until FailMisfits has looked at their jobs.
};

}  // namespace cairn::core

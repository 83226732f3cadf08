// The server as a chain of Slurm jobs (docs/running/clusters.md).
//
// The job that serves keeps one successor in the queue, which waits for it to end. Near its time
// limit it lets the successor start, and that asks it, through a file, to leave. Only a job that
// has found the workspace free submits a successor, so the chain cannot branch.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "deploy/slurm/submitter.h"

namespace cairn::slurm {

// A turn is one job's time of serving. This is what whoever submits the job tells it of the chain.
struct Turn {
  int64_t until = 0;        // When the chain ends, in seconds since 1970.
  int failures = 0;         // How many jobs in a row had failed before its predecessor.
  std::string predecessor;  // An id; empty for the first.

  std::string Text() const;
  static std::optional<Turn> FromText(const std::string& text);
};

// One workspace's chain, from outside.
class ServerJobs {
 public:
  ServerJobs(Origin origin, const Commands& commands)
      : origin_(std::move(origin)), commands_(commands), submitter_(origin_, commands) {}

  // Whether a chain may be there, judged without asking Slurm.
  static bool MayExist(const Workspace& workspace);

  // On the clusters of `pool`, and on that of the latest job. Also those that have just ended.
  absl::StatusOr<std::vector<QueueEntry>> List(const site::Pool& pool) const;

  // `arguments` follow `cairn server`. With `waits`, the job starts once its predecessor has ended.
  absl::StatusOr<std::string> Submit(site::Pool pool, std::vector<std::string> arguments,
                                     const Turn& turn, bool waits);

  // Notes that no job is left, which spares later verbs the question.
  void NoteEnd() const;

  const Origin& origin() const { return origin_; }

 private:
  const Origin origin_;
  const Commands& commands_;
  Submitter submitter_;
};

// The part that one job plays in the chain. For one thread.
class Renewal {
 public:
  // Fails outside a job that ServerJobs submitted.
  static absl::StatusOr<std::unique_ptr<Renewal>> Begin(const Workspace& workspace,
                                                        const Commands& commands,
                                                        const std::string& turn,
                                                        std::vector<std::string> arguments);

  // Why this job is not to serve at all; empty if it is.
  std::string WhyNotServe();

  // Asks the predecessor to leave, and returns whether the workspace is free by now.
  // kAlreadyExists: some other server has it for good.
  absl::StatusOr<bool> Relieve() const;

  // Keeps the successor in the queue, and lets it start in time. Call it often.
  void Tend();

  // Why this job is to stop serving now; empty if it is not.
  std::string WhyLeave() const;

  bool is_first() const { return turn_.predecessor.empty(); }

 private:
  using Clock = std::chrono::steady_clock;

  Renewal(Workspace workspace, ServerJobs jobs, const Commands& commands)
      : workspace_(std::move(workspace)), jobs_(std::move(jobs)), commands_(commands) {}

  fs::path ReliefFile(const std::string& id) const;
  absl::Status KeepSuccessor(bool may_start);

  const Workspace workspace_;
  ServerJobs jobs_;
  const Commands& commands_;
  std::vector<std::string> arguments_;
  site::ServerJob settings_;
  Turn turn_;
  std::string id_;
  int64_t end_ = 0;  // This job's time limit, as Turn::until.
  Clock::time_point start_ = Clock::now();

  std::string successor_;
  bool successor_may_start_ = false;
  bool was_due_ = false;
  bool is_last_ = false;
  int setbacks_ = 0;
  Clock::time_point next_look_;
};

}  // namespace cairn::slurm

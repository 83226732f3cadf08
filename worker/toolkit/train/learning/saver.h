// What a training saves, and how a new attempt carries on from it.
#pragma once

#include <future>
#include <mutex>

#include "worker/toolkit/train/bookkeeping/run_folder.h"
#include "worker/toolkit/train/bookkeeping/totals.h"
#include "worker/toolkit/train/optimizers/optimizer.h"

namespace cairn::train {

// With the weights, the optimiser and a live module's state, this is all the state there is:
// everything random is drawn afresh from the seed and these counters.
struct Position {
  formats::LearningRates scores;  // Of the epochs that are complete.
  int64_t step = 0;               // Updates so far.
  int64_t step_in_epoch = 0;      // Those of them in the epoch that is not complete yet.
  double learning_rate = 0;       // Of the last one.
  Totals totals;                  // Of that epoch.

  int64_t epoch() const { return std::ssize(scores) + 1; }
};

// Held while files are written, so that the death of another rank does not cut a save short.
std::mutex& SavingMutex();

// All ranks make the same calls, but only the leader has files. It writes them in the background.
class Saver {
 public:
  // The first four must outlive it.
  Saver(job::Job& job, Model& model, Optimizer& optimizer, Gang& gang, Retention retention);

  // Only the leader calls this. It loads the newest save, if there is one. A save of release 0.1
  // does not name its only loss, which is then `first_loss`.
  absl::StatusOr<std::optional<Position>> Resume(const std::string& first_loss);
  // Gives every rank the leader's weights, optimiser and position.
  absl::Status FollowLeader(Position& position);

  // A live module's state on this rank. Whoever saves an earlier position must pass the state that
  // this gave at that time.
  std::string PythonState() const;
  // Saves the last epoch in the position's scores. Its checkpoint gets the Python state from before
  // the dev data was evaluated, since what a module caches for evaluation would not fit an average
  // of checkpoints.
  absl::Status SaveEpoch(const Position& position, const std::string& state_before_dev);
  absl::Status SaveWithinEpoch(const Position& position, const std::string& python_state);
  // Gives the error of the save in the background, if that has failed. Without `wait`, a save that
  // is still running counts as fine.
  absl::Status Check(bool wait);
  // Leaves the job's outputs. With `has_stopped_early`, the last epoch stands for all later ones.
  absl::Status Finish(const Position& position, bool has_stopped_early);

 private:
  absl::StatusOr<Position> Load(const Snapshot& snapshot, const std::string& first_loss);
  using Method = absl::Status (RunFolder::*)(const formats::LearningRates&,
                                             const RunFolder::Writer&);
  absl::Status Save(const Position& position, const std::string& python_state,
                    const std::string& for_checkpoint, Method method);
  RunFolder::Writer TakeSnapshot(const Position& position, const std::string& python_state);

  Model& model_;
  Optimizer& optimizer_;
  Gang& gang_;
  RunFolder folder_;            // Not to be touched while save_ runs.
  Json races_ = Json::array();  // By rank, like the next.
  Json python_states_ = Json::array();
  std::future<absl::Status> save_;  // Last, since destroying it waits for the save.
};

}  // namespace cairn::train

// A training's files: what is saved when, what is published, what is cleaned up, and where a new
// attempt carries on. Only the leading rank has one.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "storage/formats/learning_rates.h"
#include "storage/formats/wanted_epochs.h"
#include "worker/toolkit/job/job.h"

namespace cairn::train {

// Which epochs' checkpoints exist. None of this changes the weights.
struct Retention {
  int64_t num_epochs = 1;
  int64_t save_interval = 1;
  std::optional<std::set<int64_t>> keep_epochs;  // Turns clean-up on.
  int64_t keep_last = 2;
  int64_t keep_best = 4;
  formats::WantedEpochs wanted;  // By other jobs.

  bool Saves(int64_t epoch) const;
  // A published checkpoint is one that clean-up will never remove.
  bool Publishes(int64_t epoch) const;
  // The saved epochs that are left after those in `scores`.
  std::set<int64_t> Kept(const formats::LearningRates& scores) const;
};

struct Snapshot {
  fs::path weights;
  fs::path optimizer;
  formats::LearningRates scores;  // Of the epochs that are complete.
};

class RunFolder {
 public:
  using Writer = std::function<absl::Status(const fs::path& weights, const fs::path& optimizer)>;

  RunFolder(job::Job& job, Retention retention) : job_(job), retention_(std::move(retention)) {}

  // The job's resume state or, run by hand, the newest one in this folder. It may be past
  // num_epochs.
  absl::StatusOr<std::optional<Snapshot>> Restore();

  // For the last epoch in `scores`.
  absl::Status SaveEpoch(const formats::LearningRates& scores, const Writer& write);
  // For the middle of the epoch after those in `scores`.
  absl::Status SaveInterruption(const formats::LearningRates& scores, const Writer& write);
  // Leaves the outputs for num_epochs, which `scores` reaches or passes unless it has stopped
  // early. Then its last checkpoint is also that of each later epoch.
  absl::Status Finish(formats::LearningRates scores, bool has_stopped_early = false);

 private:
  absl::StatusOr<std::optional<Snapshot>> RestoreByHand();
  absl::Status HandOver(const Snapshot& snapshot);
  absl::Status CleanUp(const formats::LearningRates& scores);
  absl::Status PublishUpTo(int64_t last);
  absl::Status FinishEarly(const formats::LearningRates& scores);

  job::Job& job_;
  Retention retention_;
  std::set<int64_t> published_;
  std::optional<int64_t> only_for_resuming_;  // The newest epoch, if save_interval passes over it.
  int states_ = 0;
};

}  // namespace cairn::train

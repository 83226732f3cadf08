// A training's files: what is saved when, what is published, what is cleaned up, and where a new
// attempt carries on. Only the leading rank has one.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "storage/formats/epochs/learning_rates.h"
#include "storage/formats/epochs/wanted_epochs.h"
#include "worker/toolkit/job/job.h"

namespace cairn::train {

// The rules for which epochs get a checkpoint, and which of those are kept. None of this changes
// the weights.
struct Retention {
  int64_t num_epochs = 1;
  int64_t save_interval = 1;
  std::optional<std::set<int64_t>> keep_epochs;  // Unless it is set, no saved epoch is removed.
  int64_t keep_last = 2;
  int64_t keep_best = 4;
  formats::WantedEpochs wanted;  // The epochs that other jobs ask for.

  bool Saves(int64_t epoch) const;
  // A published checkpoint is one that clean-up will never remove.
  bool Publishes(int64_t epoch) const;
  // The saved epochs that clean-up keeps, once the epochs in `scores` are complete.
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

  // Finds the state to carry on from. That is the job's resume state or, if the trainer was started
  // by hand, the newest one in this folder. It may be from an epoch after num_epochs.
  absl::StatusOr<std::optional<Snapshot>> Restore();

  // Saves the last epoch in `scores`, which has just ended.
  absl::Status SaveEpoch(const formats::LearningRates& scores, const Writer& write);
  // Saves from the middle of an epoch, which is the one after those in `scores`.
  absl::Status SaveInterruption(const formats::LearningRates& scores, const Writer& write);
  // Leaves the job's outputs as they are after epoch num_epochs. `scores` must reach that epoch,
  // unless the training has stopped early. In that case its last checkpoint also stands for each
  // later epoch.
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
  // The newest epoch if save_interval skips it. Its checkpoint goes once the next one is saved.
  std::optional<int64_t> only_for_resuming_;
  int states_ = 0;
};

}  // namespace cairn::train
